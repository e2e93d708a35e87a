// Operators that all ranks of a job run together. The checker sees them in a
// job of one; tests/workspace/distributed runs them in larger ones.

#include <algorithm>
#include <optional>

#include "doppio/core/blob.h"
#include "doppio/core/operator.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/operators/families.h"

namespace doppio {
namespace {

using distributed::World;

constexpr char kNoGradientReason[] = "a backward pass stays within one rank.";

Schema& DescribeCollective(Schema& s, std::string_view doc) {
  return s.Doc(doc)
      .HasEffects()
      .NoGradient(kNoGradientReason)
      .Input("comm_world", "From CreateCommonWorld.", kShapeOnly);
}

// Gives each rank's type. Unless they agree, but for the first axis where
// `rows_may_differ`, all ranks throw: MPI would hang or mix up the bytes.
void GatherTypes(const TensorType& own, bool rows_may_differ, TensorType* all) {
  const distributed::Transport& world = World();
  const Scratch<int64_t> offsets(world.size + 1);
  for (int r = 0; r <= world.size; ++r) offsets[r] = r * sizeof(TensorType);
  all[world.rank] = own;
  world.allgather(all, offsets.data());
  const auto essence = [&](TensorType type) {
    if (rows_may_differ && type.shape.rank() > 0)
      type.shape = type.shape.With(0, 0);
    return type;
  };
  for (int r = 1; r < world.size; ++r) {
    DOPPIO_ENFORCE(essence(all[r]) == essence(all[0]),
                   "X is {} on rank 0, but {} on rank {}", all[0].ToString(),
                   all[r].ToString(), r);
  }
}

struct CreateCommonWorld {
  std::optional<int64_t> size, rank;

  void Describe(Schema& s) {
    s.Doc(
         "Joins the MPI job (see docs/several-machines.md). Outside one, the "
         "process "
         "is rank 0 of 1.")
        .Input("kv_handler", "No effect: MPI finds the others.",
               kOptional | kNoGradient)
        .Output("comm_world", "int64 [2]: this rank, and the number of ranks.",
                kNoGradient)
        .Arg("size", &size, "If given, the number of ranks must be this.")
        .Arg("rank", &rank, "Likewise for this rank.");
  }

  void RunOnBlobs(const BlobOperands& operands) const {
    const distributed::Transport& world = World();
    DOPPIO_ENFORCE(size.value_or(world.size) == world.size &&
                       rank.value_or(world.rank) == world.rank,
                   "this is rank {} of {}, not {} of {}", world.rank,
                   world.size, rank.value_or(world.rank),
                   size.value_or(world.size));
    Tensor& result = operands.outputs[0]->mutable_tensor();
    result.Reset({DType::kInt64, {2}});
    result.data<int64_t>()[0] = world.rank;
    result.data<int64_t>()[1] = world.size;
  }
};

// What Allreduce and Broadcast share: Y starts as X, and is then exchanged.
struct InPlaceCollective {
  static void PrepareCopy(Shapes& s) {
    s.SetOutput(0, s.input(1));
    s.AllowInPlace(1, 0);
    s.MayFail();
  }

  static void Copy(AnyIn x, AnyOut y) {
    const Scratch<TensorType> types(World().size);
    GatherTypes({x.dtype(), x.shape()}, false, types.data());
    if (x.raw() != y.raw())
      CopyBytes(HostMemory(), x.raw(), HostMemory(), y.raw(), x.bytes());
  }

  template <class T>
  static void Keep(In<T> x, Result<T> y) {
    y.Resize(x.shape());
    std::copy_n(x.data(), x.size(), y.data());
  }

  static Sample AnyWorld() { return GivenIntegers({0, 1}); }
};

struct Allreduce : InPlaceCollective {
  void Describe(Schema& s) {
    DescribeCollective(s, "Sums X over all ranks.")
        .Input("X", "Of the same type and shape on each.")
        .Output("Y", "The same on each.");
  }
  void Prepare(Shapes& s) const { PrepareCopy(s); }

  template <class T>
  void Run(const Context&, AnyIn /*world*/, In<T> x, Out<T> y) const {
    Copy(x, y);
    distributed::SumOverRanks(y.dtype(), y.data(), y.size());
  }

  template <class T>
  void Reference(AnyIn /*world*/, In<T> x, Result<T> y) const {
    Keep(x, y);
  }
  void Examples(Samples& s) const {
    s.Add("one rank", {AnyWorld(), Normal({s.Size(0, 9), s.Size(0, 9)})});
  }
};

struct BroadcastFromRoot : InPlaceCollective {
  int64_t root = 0;

  void Describe(Schema& s) {
    DescribeCollective(s, "Gives all ranks the X of one.")
        .Input("X", "Of the same type and shape on each.")
        .Output("Y", "The same on each.")
        .Arg("root", &root, "The rank whose X counts.");
  }
  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(0 <= root && root < World().size,
                   "root must be from 0 to {}, got {}", World().size - 1, root);
    PrepareCopy(s);
  }

  template <class T>
  void Run(const Context&, AnyIn /*world*/, In<T> x, Out<T> y) const {
    Copy(x, y);
    World().broadcast(y.data(), y.bytes(), static_cast<int>(root));
  }

  template <class T>
  void Reference(AnyIn /*world*/, In<T> x, Result<T> y) const {
    Keep(x, y);
  }
  void Examples(Samples& s) const {
    s.Add("one rank", {AnyWorld(), Normal({s.Size(0, 9), s.Size(0, 9)})});
    s.Add("no such root", {AnyWorld(), Normal({2})}, {{"root", 1}})
        .Fails("root must be");
  }
};

// It works on blobs, because Y's shape depends on the other ranks.
struct Allgather {
  Tensor gathered;

  void Describe(Schema& s) {
    DescribeCollective(
        s, "Joins the X of all ranks along the first axis, in their order.")
        .Input("X", "Its first axis may differ among them.")
        .Output("Y", "The same on each.");
  }

  void RunOnBlobs(const BlobOperands& operands) {
    DOPPIO_ENFORCE(operands.inputs[1]->is_tensor(), "X holds no tensor");
    const Tensor& x = operands.inputs[1]->tensor();
    const distributed::Transport& world = World();
    const Scratch<TensorType> types(world.size);
    GatherTypes(x.type(), true, types.data());
    DOPPIO_ENFORCE(x.shape().rank() > 0, "X must have an axis, got a scalar");
    const Scratch<int64_t> offsets(world.size + 1);
    int64_t rows = offsets[0] = 0;
    for (int r = 0; r < world.size; ++r) {
      rows = CheckedAdd(rows, types[r].shape[0]);
      offsets[r + 1] = offsets[r] + types[r].bytes();
    }
    // Y may be the blob of X.
    gathered.Reset({x.dtype(), x.shape().With(0, rows)});
    CopyBytes(x.memory(), x.raw(), HostMemory(),
              static_cast<char*>(gathered.raw()) + offsets[world.rank],
              x.bytes());
    world.allgather(gathered.raw(), offsets.data());
    operands.outputs[0]->mutable_tensor() = gathered;
  }
};

struct WeightedAllreduce {
  void Describe(Schema& s) {
    s.Doc(
         "Sums weight * X over all ranks, for many tensors in one message of "
         "each precision. Unlike Allreduce, it does not check that the ranks' "
         "shapes agree. Its gradient is the same sum of the ranks' gradients, "
         "which suits ranks that then sum their parameters' gradients with "
         "these weights.")
        .Input("weight", "One float64: this rank's.", kNoGradient)
        .Input("X", "Float tensors, whose types may differ.", kVariadic)
        .Output("Y", "One for each X.", kVariadic);
  }

  void Prepare(Shapes& s) const {
    s.ExpectSize(0, 1);
    DOPPIO_ENFORCE(s.num_outputs() == s.num_inputs() - 1,
                   "{} tensors need as many outputs, got {}",
                   s.num_inputs() - 1, s.num_outputs());
    for (int i = 1; i < s.num_inputs(); ++i) {
      DOPPIO_ENFORCE(IsFloat(s.dtype(i)), "X must hold floats, got {}",
                     s.dtype(i));
      s.SetOutput(i - 1, s.input(i), s.dtype(i));
      s.AllowInPlace(i, i - 1);
    }
  }

  template <class Real>
  static void Exchange(Real weight, Each<AnyIn> xs, Each<AnyOut> ys) {
    const auto count = [&](int i) -> int64_t {
      const DType dtype = xs[i].dtype();
      return dtype == kDTypeOf<Real> || dtype == kDTypeOf<std::complex<Real>>
                 ? xs[i].bytes() / sizeof(Real)
                 : 0;
    };
    int64_t total = 0;
    for (int i = 0; i < xs.size(); ++i) total += count(i);
    const Scratch<Real> message(total);
    Real* part = message.data();
    for (int i = 0; i < xs.size(); part += count(i++)) {
      const Real* x = static_cast<const Real*>(xs[i].raw());
      const int64_t n = count(i);
#pragma omp simd
      for (int64_t j = 0; j < n; ++j) part[j] = weight * x[j];
    }
    distributed::SumOverRanks(kDTypeOf<Real>, message.data(), total);
    part = message.data();
    for (int i = 0; i < xs.size(); part += count(i++)) {
      if (ys[i].wanted())
        std::copy_n(part, count(i), static_cast<Real*>(ys[i].raw()));
    }
  }

  void Run(const Context&, In<double> weight, Each<AnyIn> xs,
           Each<AnyOut> ys) const {
    const double own = weight[0];
    Exchange<float>(static_cast<float>(own), xs, ys);
    Exchange<double>(own, xs, ys);
  }

  void Gradient(GradientBuilder& g) const {
    Values inputs = {g.input(0)};
    for (int i = 1; i < g.num_inputs(); ++i) {
      inputs.push_back(g.has_output_grad(i - 1)
                           ? g.output_grad(i - 1)
                           : g.Op("FillLike", {g.input(i)}));
    }
    const Values sums =
        g.Op("WeightedAllreduce", inputs, {}, g.num_inputs() - 1);
    for (int i = 1; i < g.num_inputs(); ++i) g.SetInputGrad(i, sums[i - 1]);
  }

  template <class T>
  void Reference(In<double> weight, Each<In<T>> xs, Each<Result<T>> ys) const {
    for (int i = 0; i < xs.size(); ++i) {
      ys[i].Resize(xs[i].shape());
      for (int64_t j = 0; j < xs[i].size(); ++j)
        ys[i][j] = weight[0] * xs[i][j];
    }
  }

  void Examples(Samples& s) const {
    const Sample half = Given({}, {0.5}).As(DType::kFloat64);
    s.Add("two", {half, Normal({s.Size(0, 70)}), Normal({2, s.Size(0, 9)})})
        .Outputs(2);
    s.Add("on paper", {half, Given({2}, {4, -6})}).Gives({Given({2}, {2, -3})});
    s.Add("an output short", {half, Normal({1}), Normal({1})})
        .Fails("as many outputs");
  }
};

}  // namespace

void RegisterCollectives(Registry& r) {
  r.Add<CreateCommonWorld>("CreateCommonWorld");
  r.Add<Allreduce, float, double, Complex64, Complex128, int32_t, int64_t>(
      "Allreduce");
  r.Add<BroadcastFromRoot>("Broadcast");
  r.Add<Allgather>("Allgather");
  r.AddRealAndComplex<WeightedAllreduce>("WeightedAllreduce");
}

}  // namespace doppio
