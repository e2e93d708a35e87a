// LSTM, GRU and RNN over whole sequences, for float and double on the CPU.

#ifndef DOPPIO_OPERATORS_KERNELS_RECURRENT_H_
#define DOPPIO_OPERATORS_KERNELS_RECURRENT_H_

#include <cstdint>

#include "doppio/core/context.h"
#include "doppio/operators/kernels/recurrent_weights.h"

namespace doppio::kernels {

// With x = X W' + Wb and u = H R' + Rb, each cut into gates in the order below,
// and s for the sigmoid. What a step saves is in brackets.
enum class Cell {
  // [i, o, f] = s(x + u), [g] = tanh(x + u), [C] = f C + i g, H = o tanh(C).
  kLstm,
  // [z, r] = s(x + u), [n] = tanh(x + q R' + Rb) with [q] = r H, and
  // H = (1 - z) n + z H.
  kGru,
  // The same, but [n] = tanh(x + r q) with [q] = u.
  kLinearGru,
  kTanh,  // [H] = tanh(x + u)
  kRelu,  // [H] = max(x + u, 0)
};

enum class Direction { kForward, kReverse, kBidirectional };

// The sizes of a recurrent layer and of its input.
struct RecurrentSizes {
  int64_t directions() const {
    return direction == Direction::kBidirectional ? 2 : 1;
  }
  bool is_reversed(int64_t d) const {
    return d == 1 || direction == Direction::kReverse;
  }
  bool is_gru() const { return cell == Cell::kGru || cell == Cell::kLinearGru; }
  int gates() const { return cell == Cell::kLstm ? 4 : is_gru() ? 3 : 1; }
  int saved_gates() const { return gates() + (gates() > 1); }
  int64_t width() const { return gates() * hidden; }
  int64_t saved_width() const { return saved_gates() * hidden; }

  // Forward passes multiply by the transposed weights.
  GateLayout w(bool transposed) const {
    return {directions(), width(), features, width(), transposed};
  }
  GateLayout r(bool transposed) const {
    return {directions(), width(), hidden,
            cell == Cell::kGru ? 2 * hidden : width(), transposed};
  }

  Cell cell = Cell::kLstm;
  Direction direction = Direction::kForward;
  int64_t steps = 0, batch = 0, features = 0, hidden = 0;
};

// What both passes read. States are [directions, batch, hidden].
template <class T>
struct RecurrentInputs {
  const T* x;  // [steps, batch, features]
  GateWeights<T> w, r;
  // Null, or for each row a number in [0, steps]. From that step on, the row
  // keeps its state and gives zeros, and its X has no effect.
  const int64_t* lengths;
  const T* h0;  // Null for zeros, as is c0.
  const T* c0;
};

// Any may be null. `h` may be `h0`, and `c` may be `c0`.
template <class T>
struct RecurrentOutputs {
  T* y;      // [steps, batch, directions * hidden]
  T* saved;  // [directions, steps, batch, saved_width]
  T* h;
  T* c;
};

// `bias` is null, or [directions, 2 * width] with Wb and then Rb.
template <class T>
void Recurrent(const Context& ctx, const RecurrentSizes& size,
               const RecurrentInputs<T>& in, const T* bias,
               const RecurrentOutputs<T>& out);

// Any may be null.
template <class T>
struct RecurrentInputGradients {
  T *x, *w, *r, *bias, *h0, *c0;
};

// `y` and `saved` are the forward pass's. In `d_out`, null stands for zeros.
template <class T>
void RecurrentGradient(const Context& ctx, const RecurrentSizes& size,
                       const RecurrentInputs<T>& in, const T* y, const T* saved,
                       const RecurrentOutputs<const T>& d_out,
                       const RecurrentInputGradients<T>& d_in);

}  // namespace doppio::kernels

#endif  // DOPPIO_OPERATORS_KERNELS_RECURRENT_H_
