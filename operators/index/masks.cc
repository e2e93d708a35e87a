// Operators whose output's size depends on data. Each first computes that size,
// so that the net is prepared again only when it changes.

#include <algorithm>

#include "doppio/core/operator.h"

namespace doppio::indexing {
namespace {

struct TrueIndices {
  void Describe(Schema& s) {
    s.Doc("Where a mask is true. BooleanMask expands to it.")
        .Input("mask", "bool [n]")
        .Input("count", "How many of its elements are true.", kValue)
        .Input("like", "[n, ...]: what is to be masked.", kShapeOnly)
        .Output("indices", "int64 [count]");
  }

  void Prepare(Shapes& s) {
    s.ExpectInput(0, {s.input(2)[0]});
    s.ExpectSize(1, 1);
    s.SetOutput(0, {s.ints(1)[0]});
  }

  void Run(In<bool> mask, Indices /*count*/, AnyIn /*like*/,
           Out<int64_t> y) const {
    const int64_t found =
        std::count(mask.data(), mask.data() + mask.size(), true);
    DOPPIO_ENFORCE(found == y.size(), "count is {}, but {} elements are true",
                   y.size(), found);
    for (int64_t i = 0, next = 0; next < found; next += mask[i++]) y[next] = i;
  }

  void Reference(In<bool> mask, Indices count, AnyIn /*like*/,
                 Result<int64_t> y) const {
    y.Resize({count[0]});
    for (int64_t i = 0, next = 0; i < mask.size(); ++i) {
      if (mask[i]) y[next++] = i;
    }
  }

  void Examples(Samples& s) const {
    const Sample mask = Given({4}, {0, 1, 1, 0});
    s.Add("on paper", {mask, GivenIntegers({2}), Booleans({4})})
        .Gives({Given({2}, {1, 2})});
    s.Add("miscounted", {mask, GivenIntegers({1}), Booleans({4})})
        .Fails("2 elements are true");
  }
};

struct BooleanMask {
  void Describe(Schema& s) {
    s.Doc("The rows of `data` at which a mask is true.")
        .Input("data", "[n, ...]")
        .Input("mask", "bool [n]", kNoGradient)
        .Output("Y")
        .Output("indices", "int64: the rows' numbers.",
                kOptional | kNoGradient);
  }

  void Expand(Builder& b) const {
    const Value ones = b.Op("Cast", {b.input(1)}, {{"to", DType::kInt64}});
    const Value indices = b.Op(
        "TrueIndices", {b.input(1), b.Op("ReduceSum", {ones}), b.input(0)});
    b.SetOutputs({b.Op("Gather", {b.input(0), indices}), indices});
  }

  template <class T>
  void Reference(In<T> data, In<bool> mask, Result<T> y,
                 Result<int64_t> indices) const {
    indices.Resize({std::count(mask.data(), mask.data() + mask.size(), true)});
    y.Resize(data.shape().With(0, indices.size()));
    const int64_t width = data.shape().From(1).size();
    for (int64_t i = 0, next = 0; i < mask.size(); ++i) {
      if (!mask[i]) continue;
      std::copy_n(data.data() + i * width, width, y.data() + next * width);
      indices[next++] = i;
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 40);
    s.Add("on paper",
          {Given({3}, {1, 1, 0}), Given({3}, {1, 0, 1}).As(DType::kBool)})
        .Gives({Given({2}, {1, 0}), Given({2}, {0, 2})});
    s.Add("rows", {Normal({n, s.Size(0, 5)}), Booleans({n})});
    s.Add("short", {Normal({3}), Booleans({2})}).Fails("mask must be [3]");
  }
};

struct SegmentCount {
  void Describe(Schema& s) {
    s.Doc("One more than the largest id, or 0 if there is none.")
        .Input("segment_ids", "", kNoGradient)
        .Output("count", "int64 [1]");
  }

  void Prepare(Shapes& s) { s.SetOutput(0, {1}); }

  void Run(Indices ids, Out<int64_t> count) const {
    int64_t largest = -1;
    for (int64_t i = 0; i < ids.size(); ++i) {
      DOPPIO_ENFORCE(ids[i] >= 0, ErrorCode::kOutOfRange,
                     "the segment id {} is negative", ids[i]);
      largest = std::max(largest, ids[i]);
    }
    count[0] = CheckedAdd(largest, 1);
  }

  void Reference(In<int64_t> ids, Result<int64_t> count) const {
    count.Resize({1});
    if (ids.size() == 0) return;
    count[0] = 1 + *std::max_element(ids.data(), ids.data() + ids.size());
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {GivenIntegers({1, 4, 0})}).Gives({Given({1}, {5})});
    s.Add("ids", {Integers({s.Size(0, 20)}, 0, 50)});
    s.Add("negative", {GivenIntegers({-1})}).Fails("negative");
  }
};

struct UnsortedSegmentSum {
  int64_t num_segments = -1;

  void Describe(Schema& s) {
    s.Doc("Y[k] is the sum of the rows data[i] for which segment_ids[i] is k.")
        .Input("data", "[n, ...]")
        .Input("segment_ids", "[n]", kNoGradient)
        .Output("Y", "[num_segments, ...]")
        .Aggregates(Aggregation::kSum)
        .Arg("num_segments", &num_segments,
             "If negative, one more than the largest id.");
  }

  void Expand(Builder& b) const {
    const Value like = num_segments >= 0
                           ? Value()
                           : b.Op("Fill", {b.Op("SegmentCount", {b.input(1)})},
                                  {{"shape", {0}}});
    b.SetOutput(
        0, b.Op("SparseToDense", {b.input(1), b.input(0), like},
                {{"output_first_dim", num_segments}, {"wrap_indices", 0}}));
  }

  template <class T>
  void Reference(In<T> data, Indices ids, Result<T> y) const {
    int64_t rows = std::max<int64_t>(num_segments, 0);
    for (int64_t i = 0; i < ids.size(); ++i) rows = std::max(rows, ids[i] + 1);
    y.Resize(data.shape().With(0, rows));
    const int64_t width = data.shape().From(1).size();
    for (int64_t i = 0; i < data.size(); ++i) {
      y[ids[i / width] * width + i % width] += data[i];
    }
  }

  void Examples(Samples& s) const {
    const int64_t n = s.Size(0, 20), width = s.Size(0, 20);
    s.Add("on paper", {Given({3}, {1, 2, 4}), GivenIntegers({2, 0, 2})})
        .Gives({Given({3}, {2, 0, 5})});
    s.Add("counted", {Normal({n, width}), Integers({n}, 0, 5)});
    s.Add("given", {Normal({n, 2}), Integers({n}, 0, 5)},
          {{"num_segments", 6}});
    s.Add("beyond", {Normal({1}), GivenIntegers({2})}, {{"num_segments", 2}})
        .Fails("out of range");
  }
};

}  // namespace

void RegisterMasks(Registry& r) {
  r.Add<TrueIndices, bool>("TrueIndices");
  r.Add<BooleanMask>("BooleanMask");
  r.Add<SegmentCount, int64_t>("SegmentCount");
  r.AddRealAndComplex<UnsortedSegmentSum>("UnsortedSegmentSum");
}

}  // namespace doppio::indexing
