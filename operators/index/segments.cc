// Sums over consecutive segments of given lengths.

#include <algorithm>
#include <numeric>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/gather.h"
#include "doppio/operators/kernels/sum_rows.h"

namespace doppio::indexing {
namespace {

constexpr char kLengthsDoc[] = "[segments], adding up to n.";

// Writes where each segment starts, and then `total`. Throws unless they fit.
void SegmentStarts(Indices lengths, int64_t total, int64_t* starts) {
  starts[0] = 0;
  for (int64_t i = 0; i < lengths.size(); ++i) {
    DOPPIO_ENFORCE(lengths[i] >= 0, "the length {} of segment {} is negative",
                   lengths[i], i);
    starts[i + 1] = CheckedAdd(starts[i], lengths[i]);
  }
  DOPPIO_ENFORCE(starts[lengths.size()] == total,
                 "the lengths add up to {}, but there are {} rows",
                 starts[lengths.size()], total);
}

// For references. `weights` and `indices` may be null.
void PlainSums(In<double> data, const double* weights, const int64_t* indices,
               Indices lengths, bool mean, Result<double> y) {
  y.Resize(data.shape().With(0, lengths.size()));
  const int64_t width = data.shape().From(1).size();
  for (int64_t segment = 0, i = 0; segment < lengths.size(); ++segment) {
    const double divisor = mean ? static_cast<double>(lengths[segment]) : 1;
    for (const int64_t end = i + lengths[segment]; i < end; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        y[segment * width + j] += (weights ? weights[i] : 1) *
                                  data[(indices ? indices[i] : i) * width + j] /
                                  divisor;
      }
    }
  }
}

// Random lengths, and their sum.
std::pair<Sample, int64_t> DrawLengths(Samples& s) {
  const std::vector<int64_t> lengths = {s.Size(0, 9), 0, 1, s.Size(0, 4)};
  return {GivenIntegers(lengths), std::reduce(lengths.begin(), lengths.end())};
}

struct SumSegments {
  bool mean = false;

  void Describe(Schema& s) {
    s.Doc("The general form to which LengthsSum and similar operators expand.")
        .Input("data", "[rows, ...]")
        .Input("lengths", kLengthsDoc, kNoGradient)
        .Input("indices", "[n]: the rows to take; by default all in turn.",
               kOptional | kNoGradient)
        .Input("weights", "[n]: a factor for each.", kOptional)
        .Output("Y", "[segments, ...]")
        .Arg("mean", &mean, "Whether to divide by the lengths.");
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(1, 1);
    s.ExpectRank(2, 1);
    s.ExpectInput(3, {s.input(s.has_input(2) ? 2 : 0)[0]});
    s.SetOutput(0, s.input(0).With(0, s.input(1)[0]));
  }

  template <class T>
  void Run(const Context& ctx, In<T> data, Indices lengths, Indices indices,
           In<T> weights, Out<T> y) const {
    const bool sparse = indices.present();
    const Scratch<int64_t> starts(lengths.size() + 1);
    const Scratch<int64_t> rows(sparse ? indices.size() : 0);
    SegmentStarts(lengths, sparse ? indices.size() : data.dim(0),
                  starts.data());
    if (sparse)
      kernels::CheckedRows({indices, false}, data.dim(0), rows.data());
    kernels::SumRows(ctx,
                     {data.data(), data.shape().From(1).size(),
                      sparse ? rows.data() : nullptr, weights.data(),
                      starts.data(), lengths.size(), mean},
                     y.data());
  }

  void Gradient(GradientBuilder& g) const {
    const Value data = g.input(0), indices = g.input(2), weights = g.input(3);
    Value rows = g.Op("SpreadSegments",
                      {g.output_grad(0), g.input(1), indices ? indices : data},
                      g.args());
    if (weights) {
      const Value flat = g.Op("Flatten", {rows});
      const Value taken = indices ? g.Op("Gather", {data, indices}) : data;
      const Value column = g.Op("Flatten", {weights});
      const Value terms =
          g.Formula("dy, x -> dy * x", {flat, g.Op("Flatten", {taken})});
      g.SetInputGrad(3,
                     g.Op("ResizeLike", {g.SumLike(terms, column), weights}));
      rows = g.Op("ResizeLike",
                  {g.Formula("dy, w -> dy * w", {flat, column}), rows});
    }
    g.SetInputGrad(
        0, indices ? g.Op("SparseToDense", {indices, rows, data}) : rows);
  }

  void Reference(In<double> data, Indices lengths, In<int64_t> indices,
                 In<double> weights, Result<double> y) const {
    PlainSums(data, weights.data(), indices.data(), lengths, mean, y);
  }

  void Examples(Samples& s) const {
    const auto [lengths, n] = DrawLengths(s);
    s.Add(
        "weighted mean",
        {Normal({3, s.Size(0, 90)}), lengths, Integers({n}, 0, 3), Normal({n})},
        {{"mean", 1}});
    s.Add("negative", {Normal({1}), GivenIntegers({2, -1})}).Fails("negative");
  }
};

struct SpreadSegments {
  bool mean = false;

  void Describe(Schema& s) {
    s.Doc(
         "The gradient of LengthsSum and LengthsMean: repeats row k of X "
         "lengths[k] times.")
        .Input("X", "[segments, ...]")
        .Input("lengths", kLengthsDoc, kNoGradient)
        .Input("like", "[n, ...]", kShapeOnly)
        .Output("Y", "[n, ...]")
        .Arg("mean", &mean, "Whether to divide by the lengths.");
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(1, {s.input(0)[0]});
    s.SetOutput(0, s.input(0).With(0, s.input(2)[0]));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Indices lengths, AnyIn /*like*/,
           Out<T> y) const {
    const Scratch<int64_t> starts(lengths.size() + 1);
    SegmentStarts(lengths, y.dim(0), starts.data());
    if (y.size() == 0) return;
    const int64_t width = y.size() / y.dim(0);
    const auto spread = [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        if (lengths[k] == 0) continue;
        const T divisor = mean ? lengths[k] : 1;
        const T* from = &x[k * width];
        T* first = &y[starts[k] * width];
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) first[j] = from[j] / divisor;
        for (int64_t i = 1; i < lengths[k]; ++i) {
          std::copy_n(first, width, first + i * width);
        }
      }
    };
    ParallelFor(ctx, lengths.size(), 0.2 * y.size() / lengths.size(), spread);
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(
        0, g.Op("SumSegments", {g.output_grad(0), g.input(1)}, g.args()));
  }

  void Reference(In<double> x, Indices lengths, AnyIn like,
                 Result<double> y) const {
    y.Resize(x.shape().With(0, like.dim(0)));
    const int64_t width = x.shape().From(1).size();
    for (int64_t k = 0, next = 0; k < lengths.size(); ++k) {
      const double divisor = mean ? static_cast<double>(lengths[k]) : 1;
      for (int64_t i = 0; i < lengths[k] * width; ++i) {
        y[next++] = x[k * width + i % width] / divisor;
      }
    }
  }

  void Examples(Samples& s) const {
    const auto [lengths, n] = DrawLengths(s);
    s.Add("rows", {Normal({4, s.Size(0, 20)}), lengths, Booleans({n})},
          {{"mean", s.Size(0, 1)}});
    s.Add("wrong shape", {Normal({1}), GivenIntegers({2}), Booleans({3})})
        .Fails("add up to 2");
  }
};

// Caffe2's operators, which differ in the inputs between data and lengths.
template <bool kWeighted, bool kSparse>
struct Lengths {
  bool mean = false;

  void Describe(Schema& s) {
    s.Doc(fmt::format(
              "The {} of each of the consecutive segments of {}. An empty "
              "segment gives zeros.",
              mean        ? "mean"
              : kWeighted ? "weighted sum"
                          : "sum",
              kSparse ? "the rows data[indices]" : "the rows of `data`"))
        .Input("data", kSparse ? "The table." : "[n, ...]");
    if (kWeighted) s.Input("weights", "[n]");
    if (kSparse) s.Input("indices", "[n]", kNoGradient);
    s.Input("lengths", kLengthsDoc, kNoGradient).Output("Y", "[segments, ...]");
  }

  void Expand(Builder& b) const {
    b.SetOutput(0, b.Op("SumSegments",
                        {b.input(0), b.inputs().back(),
                         kSparse ? b.input(1 + kWeighted) : Value(),
                         kWeighted ? b.input(1) : Value()},
                        {{"mean", mean}}));
  }

  void Examples(Samples& s) const {
    const auto add = [&](const char* name, const Sample& data, int64_t n,
                         const Sample& lengths, int64_t rows) -> Example& {
      Example& example = s.Add(name, {data});
      if (kWeighted) example.inputs.push_back(Normal({n}));
      if (kSparse) example.inputs.push_back(Integers({n}, rows - 3, rows));
      example.inputs.push_back(lengths);
      return example;
    };
    const auto [lengths, n] = DrawLengths(s);
    add("vector", Normal({kSparse ? 3 : n}), n, lengths, 3);
    add("rows", Normal({kSparse ? 4 : n, 2, s.Size(0, 10)}), n, lengths, 4);
    add("wrong shape", Normal({3}), 3, GivenIntegers({1, 1}), 3)
        .Fails("add up to 2");
    if (kSparse) {
      add("beyond", Normal({3}), 1, GivenIntegers({1}), 6)
          .Fails("out of range");
    } else if (!kWeighted) {
      add("on paper", Given({3}, {1, 2, 4}), 3, GivenIntegers({1, 0, 2}), 3)
          .Gives({Given({3}, {1, 0, mean ? 3.0 : 6.0})});
    }
  }
};

struct PlainLengths : Lengths<false, false> {
  void Reference(In<double> data, Indices lengths, Result<double> y) const {
    PlainSums(data, nullptr, nullptr, lengths, mean, y);
  }
};

struct WeightedLengths : Lengths<true, false> {
  void Reference(In<double> data, In<double> weights, Indices lengths,
                 Result<double> y) const {
    PlainSums(data, weights.data(), nullptr, lengths, mean, y);
  }
};

struct SparseLengths : Lengths<false, true> {
  void Reference(In<double> data, In<int64_t> indices, Indices lengths,
                 Result<double> y) const {
    PlainSums(data, nullptr, indices.data(), lengths, mean, y);
  }
};

struct SparseWeightedLengths : Lengths<true, true> {
  void Reference(In<double> data, In<double> weights, In<int64_t> indices,
                 Indices lengths, Result<double> y) const {
    PlainSums(data, weights.data(), indices.data(), lengths, mean, y);
  }
};

}  // namespace

void RegisterSegments(Registry& r) {
  r.AddReal<SumSegments>("SumSegments");
  r.AddReal<SpreadSegments>("SpreadSegments");
  r.AddReal<PlainLengths>("LengthsSum");
  r.AddReal<PlainLengths>("LengthsMean", {{true}});
  r.AddReal<WeightedLengths>("LengthsWeightedSum");
  r.AddReal<SparseLengths>("SparseLengthsSum");
  r.AddReal<SparseLengths>("SparseLengthsMean", {{true}});
  r.AddReal<SparseWeightedLengths>("SparseLengthsWeightedSum");
}

}  // namespace doppio::indexing
