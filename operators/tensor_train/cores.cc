// Making a train's flat tensor of cores, and taking it apart.

#include <algorithm>
#include <cmath>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/tensor_train/train.h"

namespace doppio::tensor_train {
namespace {

struct TTFill {
  Train train;
  double gain = 1;
  DType dtype = DType::kFloat32;
  std::vector<Contraction> steps;

  void Describe(Schema& s) {
    s.Doc(
         "Random cores for TT. Each is normal, and scaled to keep the variance "
         "of what passes through it, so that "
         "the elements of W have the variance gain^2 / (product of inp_sizes).")
        .Output("cores")
        .Arg("gain", &gain, "A factor for W: 1.4 suits a Relu.")
        .Arg("dtype", &dtype, "float32 or float64.");
    train.Describe(s);
  }

  void Prepare(Shapes& s) {
    train.Check();
    steps = train.Steps();
    s.SetType(dtype);
    s.SetOutput(0, {train.parameters()});
  }

  template <class T>
  void Run(const Context& /*ctx*/, Random random, Out<T> cores) const {
    int64_t e = 0;
    for (const Contraction& step : steps) {
      const double scale = (e == 0 ? gain : 1) / std::sqrt(step.k);
      for (const int64_t end = e + step.k * step.m; e < end; ++e)
        cores[e] = T(scale * random.Normal(e));
    }
  }

  void Reference(Random random, Result<double> cores) const {
    cores.Resize({train.parameters()});
    int64_t e = cores.size();
    for (int k = 0; k < train.length(); ++k) {
      const int64_t terms = train.inp_sizes[k] * train.tt_ranks[k + 1];
      for (int64_t i = 0; i < terms * train.tt_ranks[k] * train.out_sizes[k];
           ++i) {
        --e;
        cores[e] = (k + 1 == train.length() ? gain : 1) * random.Normal(e) /
                   std::sqrt(terms);
      }
    }
  }

  void Examples(Samples& s) const {
    const Arguments args =
        Train{{s.Size(1, 5), 3}, {2, s.Size(1, 5)}, {1, s.Size(1, 4), 1}}
            .ToArguments();
    s.Add("float32", {}, args.With({"gain", 2.0})).Only({DType::kFloat32});
    s.Add("float64", {}, args.With({"dtype", DType::kFloat64}))
        .Only({DType::kFloat64});
    s.Add("few ranks", {}, args.With({"tt_ranks", {1, 1}})).Fails("d + 1");
  }
};

// Takes each core out of the flat list.
std::vector<kernels::CopyPlan> PlanCores(const Train& train, DType type) {
  std::vector<kernels::CopyPlan> plans;
  int64_t offset = 0;
  for (const Contraction& step : train.Steps()) {
    plans.push_back({type, {{step.k * step.m, 1, 1}}, offset});
    offset += step.k * step.m;
  }
  return plans;
}

struct TTSplit {
  Train train;
  std::vector<kernels::CopyPlan> plans;

  void Describe(Schema& s) {
    s.GradientOf("TT")
        .Doc(
            "A train's cores in the order stored, each as the A of a "
            "TTContraction.")
        .Input("cores")
        .Output("core", "", kVariadic)
        .OnDevice();
    train.Describe(s);
  }

  void Prepare(Shapes& s) {
    train.Check();
    DOPPIO_ENFORCE(s.num_outputs() == train.length(),
                   "it needs {} outputs, got {}", train.length(),
                   s.num_outputs());
    s.ExpectInput(0, {train.parameters()});
    plans = PlanCores(train, s.type());
    for (int i = 0; const Contraction& step : train.Steps())
      s.SetOutput(i++, {step.k, step.m});
  }

  template <class T>
  void Run(const Context& ctx, In<T> all, Each<Out<T>> cores) const {
    for (int i = 0; i < cores.size(); ++i) {
      if (cores[i].wanted())
        kernels::Copy(ctx, plans[i], all.raw(), cores[i].raw());
    }
  }

  void Gradient(GradientBuilder& g) const {
    Values core_grads;
    for (int i = 0; i < train.length(); ++i)
      core_grads.push_back(g.output_grad(i));
    g.SetInputGrad(0, g.Op("TTJoin", core_grads, g.args()));
  }
};

struct TTJoin {
  Train train;
  std::vector<kernels::CopyPlan> plans;

  void Describe(Schema& s) {
    s.GradientOf("TT")
        .Doc("Undoes TTSplit.")
        .Input("core", "", kVariadic)
        .Output("cores")
        .OnDevice();
    train.Describe(s);
  }

  void Prepare(Shapes& s) {
    train.Check();
    DOPPIO_ENFORCE(s.num_inputs() == train.length(),
                   "it needs {} inputs, got {}", train.length(),
                   s.num_inputs());
    int i = 0;
    for (const Contraction& step : train.Steps())
      s.ExpectInput(i++, {step.k, step.m});
    for (const kernels::CopyPlan& plan : PlanCores(train, s.type()))
      plans.push_back(plan.Reversed());
    s.SetOutput(0, {train.parameters()});
  }

  template <class T>
  void Run(const Context& ctx, Each<In<T>> cores, Out<T> all) const {
    for (int i = 0; i < cores.size(); ++i)
      kernels::Copy(ctx, plans[i], cores[i].raw(), all.raw());
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrads(
        g.Op("TTSplit", {g.output_grad(0)}, g.args(), g.num_inputs()));
  }
};

}  // namespace

void RegisterCores(Registry& r) {
  r.AddReal<TTFill>("TTFill");
  r.AddReal<TTSplit>("TTSplit");
  r.AddReal<TTJoin>("TTJoin");
}

}  // namespace doppio::tensor_train
