#include "doppio/operators/recurrent/plain.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace doppio::recurrent {
namespace {

using kernels::Cell;

// One row of the batch in one direction.
struct PlainRow {
  double Activate(int k, double x) const {
    if (layer.activations) return layer.activations(d, k, x);
    if (layer.form.cell == Cell::kRelu) return x < 0 ? 0 : x;
    return k == 0 && layer.form.gates() > 1 ? 1 / (1 + std::exp(-x))
                                            : std::tanh(x);
  }

  // Unit j of a gate, in v W' + Wb or, if `of_state`, in v R' + Rb.
  double Linear(bool of_state, const double* v, int gate, int64_t j) const {
    const In<double>& weights = of_state ? layer.r : layer.w;
    const int64_t width = weights.dim(1), depth = weights.dim(2);
    const int64_t unit = gate * hidden + j;
    double sum =
        layer.b.present() ? layer.b[(2 * d + of_state) * width + unit] : 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += v[k] * weights[(d * width + unit) * depth + k];
    }
    return sum;
  }

  void Step(const double* x, double* saved) const {
    const std::vector<double> before(h, h + hidden);
    const auto sum = [&](int gate, int64_t j) {
      return Linear(false, x, gate, j) + Linear(true, before.data(), gate, j);
    };
    const auto peek = [&](int gate, int64_t j) {
      if (!layer.peepholes.present()) return 0.0;
      return layer.peepholes[(3 * d + gate) * hidden + j] * c[j];
    };
    const auto at = [&](int gate, int64_t j) -> double& {
      return saved[gate * hidden + j];
    };
    const bool linear = layer.form.cell == Cell::kLinearGru;
    for (int64_t j = 0; j < hidden; ++j) {
      if (layer.form.cell == Cell::kLstm) {
        at(0, j) = Activate(0, sum(0, j) + peek(0, j));
        at(2, j) = layer.input_forget ? 1 - at(0, j)
                                      : Activate(0, sum(2, j) + peek(2, j));
        at(3, j) = Activate(1, sum(3, j));
        at(4, j) = c[j] = at(2, j) * c[j] + at(0, j) * at(3, j);
        at(1, j) = Activate(0, sum(1, j) + peek(1, j));
        h[j] = at(1, j) * Activate(2, c[j]);
      } else if (layer.form.is_gru()) {
        at(0, j) = Activate(0, sum(0, j));
        at(1, j) = Activate(0, sum(1, j));
        at(3, j) = linear ? Linear(true, h, 2, j) : at(1, j) * h[j];
      } else {
        at(0, j) = h[j] = Activate(0, sum(0, j));
      }
    }
    for (int64_t j = 0; layer.form.is_gru() && j < hidden; ++j) {
      const double reset =
          linear ? at(1, j) * at(3, j) : Linear(true, &at(3, 0), 2, j);
      at(2, j) = Activate(1, Linear(false, x, 2, j) + reset);
      h[j] = (1 - at(0, j)) * at(2, j) + at(0, j) * h[j];
    }
  }

  const PlainLayer& layer;
  int64_t d, hidden;
  double *h, *c;
};

}  // namespace

void PlainLayer::Run(Result<double> y, Result<double> h, Result<double> c,
                     Result<double> gates) const {
  const int64_t steps = x.dim(0), batch = x.dim(1), directions = r.dim(0),
                hidden = r.dim(2), saved = form.saved_gates() * hidden;
  y.Resize({steps, batch, directions * hidden});
  h.Resize({directions, batch, hidden});
  c.Resize(h.shape());
  gates.Resize({directions, steps, batch, saved});
  if (h0.present()) std::copy_n(h0.data(), h.size(), h.data());
  if (c0.present()) std::copy_n(c0.data(), c.size(), c.data());
  for (int64_t e = 0; e < directions * batch; ++e) {
    const int64_t d = e / batch, i = e % batch;
    const int64_t length = lengths.present() ? lengths[i] : steps;
    const PlainRow row{*this, d, hidden, h.data() + e * hidden,
                       c.data() + e * hidden};
    for (int64_t k = 0; k < length; ++k) {
      const int64_t at = (form.is_reversed(d) ? length - 1 - k : k) * batch + i;
      row.Step(x.data() + at * x.dim(2),
               gates.data() + (d * steps * batch + at) * saved);
      std::copy_n(row.h, hidden, y.data() + (at * directions + d) * hidden);
    }
  }
}

}  // namespace doppio::recurrent
