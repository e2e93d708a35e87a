// SplitRows and JoinRows, with which a long Scan becomes a Scan of blocks.

#include <algorithm>
#include <cstring>

#include "doppio/core/operator.h"

namespace doppio::shape {
namespace {

void CopyRows(const void* from, int64_t from_offset, void* to,
              int64_t to_offset, int64_t bytes) {
  if (bytes == 0) return;
  std::memcpy(static_cast<char*>(to) + to_offset,
              static_cast<const char*>(from) + from_offset, bytes);
}

// A loop that takes no step may not know the shape of its rows, so a part with
// no rows may have any shape and type.
int64_t BlockOf(const Shape& blocks) {
  return blocks.rank() > 1 ? std::max<int64_t>(blocks[1], blocks[0] == 0) : 1;
}

struct SplitRows {
  int64_t block = 0;

  void Describe(Schema& s) {
    s.Doc("Groups the rows of X into whole blocks, and those left over.")
        .Input("X", "[n, ...]")
        .Input("like",
               "[count, block, ...], in place of the argument. Only its shape "
               "matters.",
               kOptional | kShapeOnly)
        .Output("blocks", "[n / block, block, ...]")
        .Output("rest", "[n % block, ...]")
        .Arg("block", &block, "The rows in each block.");
  }

  void Prepare(Shapes& s) {
    if (s.has_input(1)) block = BlockOf(s.input(1));
    DOPPIO_ENFORCE(block > 0, "block must be positive, got {}", block);
    const Shape& x = s.input(0);
    DOPPIO_ENFORCE(x.rank() > 0, "X is a scalar, which has no rows");
    const int64_t count = s.has_input(1) ? s.input(1)[0] : x[0] / block;
    DOPPIO_ENFORCE(CheckedMul(count, block) <= x[0],
                   "X is {}, with too few rows for {}", x, s.input(1));
    const Shape blocks = Shape{count, block}.Concat(x.From(1));
    if (count * block == x[0]) {
      s.SetOutputView(0, 0, blocks);
    } else {
      s.SetOutput(0, blocks);
    }
    s.SetOutput(1, x.With(0, x[0] - count * block));
  }

  void Run(AnyIn x, AnyIn /*like*/, AnyOut blocks, AnyOut rest) const {
    if (blocks.wanted()) CopyRows(x.raw(), 0, blocks.raw(), 0, blocks.bytes());
    if (rest.wanted())
      CopyRows(x.raw(), x.bytes() - rest.bytes(), rest.raw(), 0, rest.bytes());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("JoinRows", {g.output_grad(0), g.output_grad(1)}));
  }

  template <class T>
  void Reference(In<T> x, AnyIn like, Result<T> blocks, Result<T> rest) const {
    const Shape first = like.present()
                            ? Shape{like.dim(0), BlockOf(like.shape())}
                            : Shape{x.dim(0) / block, block};
    blocks.Resize(first.Concat(x.shape().From(1)));
    rest.Resize(x.shape().With(0, x.dim(0) - first.size()));
    for (int64_t i = 0; i < x.size(); ++i)
      (i < blocks.size() ? blocks[i] : rest[i - blocks.size()]) = x[i];
  }

  void Examples(Samples& s) const {
    s.Add("on paper", {Given({3}, {1, 2, 3})}, {{"block", 2}})
        .Gives({Given({1, 2}, {1, 2}), Given({1}, {3})});
    s.Add("rows", {Normal({s.Size(0, 12), s.Size(0, 3)})},
          {{"block", s.Size(1, 4)}});
    s.Add("like", {Normal({s.Size(6, 12), 2}), Normal({2, 3})});
    s.Add("no block", {Normal({3})}).Fails("must be positive");
  }
};

struct JoinRows {
  void Describe(Schema& s) {
    s.Doc("Undoes SplitRows. A part whose first extent is 0 is ignored.")
        .Input("blocks", "[count, block, ...]")
        .Input("rest", "[m, ...]")
        .Output("Y", "[count * block + m, ...]");
  }

  void Prepare(Shapes& s) {
    const Shape &blocks = s.input(0), &rest = s.input(1);
    DOPPIO_ENFORCE(blocks.rank() > 0 && rest.rank() > 0,
                   "neither input may be a scalar");
    if (blocks[0] == 0) return s.SetOutputView(0, 1, rest);
    DOPPIO_ENFORCE(blocks.rank() > 1, "blocks is {}, which has no rows",
                   blocks);
    const Shape joined =
        blocks.From(1).With(0, CheckedMul(blocks[0], blocks[1]));
    if (rest[0] == 0) return s.SetOutputView(0, 0, joined);
    s.ExpectDType(1, s.dtype(0));
    DOPPIO_ENFORCE(blocks.From(2) == rest.From(1),
                   "blocks is {} and rest {}, so their rows differ", blocks,
                   rest);
    s.SetOutput(0, rest.With(0, CheckedAdd(joined[0], rest[0])));
  }

  void Run(AnyIn blocks, AnyIn rest, AnyOut y) const {
    CopyRows(blocks.raw(), 0, y.raw(), 0, blocks.bytes());
    CopyRows(rest.raw(), 0, y.raw(), blocks.bytes(), rest.bytes());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(g.Op("SplitRows", {g.output_grad(0), g.input(0)}, {}, 2));
  }

  template <class T>
  void Reference(In<T> blocks, In<T> rest, Result<T> y) const {
    y.Resize(rest.shape().With(0, blocks.dim(0) * blocks.dim(1) + rest.dim(0)));
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = i < blocks.size() ? blocks[i] : rest[i - blocks.size()];
  }

  void Examples(Samples& s) const {
    const int64_t width = s.Size(0, 4);
    s.Add("rows", {Normal({s.Size(0, 3), s.Size(1, 3), width}),
                   Normal({s.Size(0, 4), width})});
    s.Add("other rows", {Normal({1, 2, 3}), Normal({1, 2})})
        .Fails("rows differ");
  }
};

}  // namespace

void RegisterRowBlocks(Registry& r) {
  r.Add<SplitRows>("SplitRows");
  r.Add<JoinRows>("JoinRows");
}

}  // namespace doppio::shape
