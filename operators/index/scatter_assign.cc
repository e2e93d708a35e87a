// Replaces rows of a table.

#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gather.h"

namespace doppio::indexing {
namespace {

// The shape of the rows that `indices` names.
Shape SlicesOf(const Shape& table, const Shape& indices) {
  DOPPIO_ENFORCE(table.rank() > 0, "the table must have rows, but is a scalar");
  return indices.Concat(table.From(1));
}

struct ScatterAssign {
  void Describe(Schema& s) {
    s.Doc(
         "`data` with the row indices[i] replaced by slices[i]. Of several "
         "slices for one row, the last stays, and gets the row's gradient.")
        .Input("data", "[rows, ...]")
        .Input("indices", "Of any shape.", kNoGradient)
        .Input("slices", "A row for each index.")
        .Output("Y", "Like `data`.");
  }

  void Prepare(Shapes& s) {
    s.ExpectSize(2, SlicesOf(s.input(0), s.input(1)).size());
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(In<T> data, Indices indices, In<T> slices, Out<T> y) const {
    const Scratch<int64_t> rows(indices.size());
    kernels::CheckedRows({indices, false}, y.dim(0), rows.data());
    if (y.data() != data.data()) std::copy_n(data.data(), y.size(), y.data());
    const int64_t width = y.shape().From(1).size();
    for (int64_t i = 0; i < indices.size(); ++i)
      std::copy_n(slices.data() + i * width, width, y.data() + rows[i] * width);
  }

  void Gradient(GradientBuilder& g) const {
    const Values d =
        g.Op("ScatterAssignGradient", {g.output_grad(0), g.input(1)}, {}, 2);
    g.SetInputGrad(0, d[0]);
    g.SetInputGrad(2, g.Op("ResizeLike", {d[1], g.input(2)}));
  }

  void Reference(In<double> data, Indices indices, In<double> slices,
                 Result<double> y) const {
    y.Resize(data.shape());
    const int64_t width = data.shape().From(1).size();
    for (int64_t at = 0; at < y.size(); ++at) {
      y[at] = data[at];
      for (int64_t i = 0; i < indices.size(); ++i) {
        if (indices[i] == at / width) y[at] = slices[i * width + at % width];
      }
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(1, 7), k = s.Size(0, 12), width = s.Size(0, 20);
    s.Add("on paper", {Given({3}, {7, 8, 9}), GivenIntegers({2, 0, 2}),
                       Given({3}, {1, 2, 4})})
        .Gives({Given({3}, {2, 8, 4})});
    s.Add("rows",
          {Normal({n, width}), Integers({k, 2}, 0, n), Normal({k, 2, width})});
    s.Add("wrong shape", {Normal({3}), GivenIntegers({0}), Normal({2})})
        .Fails("slices must have 1");
    s.Add("beyond", {Normal({3}), GivenIntegers({3}), Normal({1})})
        .Fails("out of range");
  }
};

struct ScatterAssignGradient {
  void Describe(Schema& s) {
    s.GradientOf("ScatterAssign")
        .Input("dY")
        .Input("indices", "", kNoGradient)
        .Output("d_data")
        .Output("d_slices");
  }

  void Prepare(Shapes& s) {
    s.SetOutput(0, s.input(0));
    s.SetOutput(1, SlicesOf(s.input(0), s.input(1)));
  }

  // Backwards, each slice takes what is left of its row's gradient.
  template <class T>
  void Run(In<T> dy, Indices indices, Out<T> d_data, Out<T> d_slices) const {
    const Scratch<int64_t> rows(indices.size());
    kernels::CheckedRows({indices, false}, dy.dim(0), rows.data());
    std::copy_n(dy.data(), dy.size(), d_data.data());
    const int64_t width = dy.shape().From(1).size();
    for (int64_t i = indices.size(); i-- > 0;) {
      T* row = d_data.data() + rows[i] * width;
      std::copy_n(row, width, d_slices.data() + i * width);
      std::fill_n(row, width, T());
    }
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ScatterAssign",
                           {g.output_grad(0), g.input(1), g.output_grad(1)}));
  }
};

}  // namespace

void RegisterScatterAssign(Registry& r) {
  r.AddReal<ScatterAssign>("ScatterAssign");
  r.AddReal<ScatterAssignGradient>("ScatterAssignGradient");
}

}  // namespace doppio::indexing
