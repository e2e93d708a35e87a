#include "doppio/operators/kernels/sequence_mask.h"

#include "doppio/core/operator.h"

namespace doppio::recurrent {
namespace {

struct SequenceMask {
  void Describe(Schema& s) {
    s.Doc(
         "1 at the steps within each row's length, and 0 at those after it. "
         "It keeps the padding of a batch out of a loop or a loss.")
        .Input("X", "[steps, batch, features]. Only its type and shape matter.",
               kShapeOnly)
        .Input("lengths", "[batch], each in [0, steps]. By default all steps.",
               kOptional | kNoGradient)
        .Output("mask", "[steps, batch, 1]", kNoGradient)
        .OnDevice();
  }

  void Prepare(Shapes& s) {
    s.ExpectRank(0, 3);
    s.ExpectInput(1, {s.input(0)[1]});
    s.SetOutput(0, s.input(0).With(2, 1));
  }

  template <class T>
  void Run(const Context& ctx, In<T> x, Indices lengths, Out<T> mask) const {
    const bool wide = lengths.present() && lengths.dtype() == DType::kInt64;
    kernels::MaskSteps(ctx, {lengths.raw(), wide, x.dim(0), x.dim(1)},
                       mask.data());
  }

  void Reference(In<double> x, Indices lengths, Result<double> mask) const {
    mask.Resize({x.dim(0), x.dim(1), 1});
    for (int64_t i = 0; i < x.dim(1); ++i) {
      const int64_t length = lengths.present() ? lengths[i] : x.dim(0);
      for (int64_t t = 0; t < length; ++t) mask[t * x.dim(1) + i] = 1;
    }
  }

  void Examples(Samples& s) const {
    const int64_t steps = s.Size(0, 6), batch = s.Size(0, 6);
    s.Add("on paper", {Normal({2, 2, 3}), GivenIntegers({1, 2})})
        .Gives({Given({2, 2, 1}, {1, 1, 0, 1})});
    s.Add("lengths",
          {Normal({steps, batch, 2}), Integers({batch}, 0, steps + 1)});
    s.Add("all steps", {Normal({steps, batch, 2})});
    s.Add("too long", {Normal({2, 1, 1}), GivenIntegers({3})})
        .Fails("lengths[0] is 3");
  }
};

}  // namespace

void RegisterSequenceMask(Registry& r) {
  r.AddReal<SequenceMask>("SequenceMask");
}

}  // namespace doppio::recurrent
