// The secular equation, whose roots x are the eigenvalues of P + z z' for a
// diagonal P:
//
//   1 + sum of z[i]^2 / (P[i] - x) = 0.
//
// A root is kept as its distance from the nearer pole, and two poles are
// subtracted as (d[i] - d[j]) (e[i] + e[j]). With e = 1/2 the poles are d, and
// with e = d they are its squares. So every difference keeps all its digits.

#ifndef DOPPIO_OPERATORS_KERNELS_SECULAR_H_
#define DOPPIO_OPERATORS_KERNELS_SECULAR_H_

#include <cstdint>

#include "doppio/core/context.h"

namespace doppio::kernels {

struct SecularEquation {
  int64_t size;
  // The poles, of which there are at least two, ascend strictly. No z is zero.
  double *d, *e, *z;
  // Root j is `offset` beyond the pole with this d and e.
  double *root_d, *root_e, *offset;
};

// How the poles' vectors combine into those of the roots. The arrays have an
// entry for each pole, in any order.
template <class R>
struct SecularVectors {
  const double *d, *e, *z;
  // Two entries of each pole's right vector, and where those of the roots go.
  const double* edges[2];
  double* new_edges[2];
  // Each root gets a row, padded to whole vectors, unless these are null. The
  // left vectors are those of the singular values of diag(d) with z as the row
  // in which d is 0.
  R *right, *left;
  int64_t stride;
};

// Each works on one thread, for the roots or the poles in [begin, end).
template <class R>
struct SecularKernels {
  // To R's precision. Root j lies above pole j.
  void (*find_roots)(const SecularEquation& s, int64_t begin, int64_t end);
  // Replaces z with the one for which the roots found are exact, so that the
  // vectors are orthogonal (Gu and Eisenstat, 1994).
  void (*fit_weights)(const SecularEquation& s, int64_t begin, int64_t end);
  // `room` holds as many numbers as there are poles, and one vector more.
  void (*write_vectors)(const SecularEquation& s, const SecularVectors<R>& v,
                        int64_t begin, int64_t end, double* room);
};

// For float and double.
template <class R>
const SecularKernels<R>& SecularKernelsFor(const Context& ctx);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_SECULAR_H_
