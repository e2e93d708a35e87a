// The plain definition of a recurrent layer, for the references.

#ifndef DOPPIO_OPERATORS_RECURRENT_PLAIN_H_
#define DOPPIO_OPERATORS_RECURRENT_PLAIN_H_

#include <functional>

#include "doppio/operators/recurrent/layer.h"

namespace doppio::recurrent {

struct PlainLayer {
  // A direction's activation in the k-th place: an LSTM's gates, candidate and
  // output; a GRU's gates and candidate; or an RNN's only one.
  using Activations = std::function<double(int64_t direction, int k, double x)>;

  void Run(Result<double> y, Result<double> h, Result<double> c,
           Result<double> gates) const;

  kernels::RecurrentSizes form;
  In<double> x, w, r, b;
  Indices lengths;
  In<double> h0, c0, peepholes{&kNoPort};
  Activations activations = {};  // Empty for the usual ones.
  bool input_forget = false;
};

}  // namespace doppio::recurrent

#endif  // DOPPIO_OPERATORS_RECURRENT_PLAIN_H_
