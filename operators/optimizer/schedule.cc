// The step counter, and the learning rate that follows from it.

#include <algorithm>
#include <cmath>
#include <optional>

#include "doppio/core/blob.h"
#include "doppio/core/operator.h"
#include "doppio/operators/optimizer/mutex.h"

namespace doppio::optimizer {
namespace {

struct Iter {
  void Describe(Schema& s) {
    s.Doc("Counts: iter + 1.")
        .Input("iter", "int64", kNoGradient)
        .Output("next", "Usually the same blob.", kNoGradient);
  }
  void Expand(Builder& b) const {
    b.SetOutput(0, b.Formula("iter -> iter + 1", b.inputs()));
  }
  void Reference(In<int64_t> iter, Result<int64_t> next) const {
    next.Resize(iter.shape());
    next[0] = iter[0] + 1;
  }
  void Examples(Samples& s) const {
    s.Add("counter", {Integers({1}, 0, 1000)});
  }
};

// A net runs on one thread at a time, and keeps its writes to itself.
struct AtomicIter : Iter {
  void Describe(Schema& s) {
    Iter::Describe(s.Input("mutex", "From CreateMutex; not used.", kShapeOnly));
  }
  void Expand(Builder& b) const { b.SetOutput(0, b.Op("Iter", {b.input(1)})); }
  void Reference(AnyIn /*mutex*/, In<int64_t> iter,
                 Result<int64_t> next) const {
    Iter::Reference(iter, next);
  }
  void Examples(Samples& s) const {
    s.Add("counter", {Booleans({0}), Integers({1}, 0, 1000)});
  }
};

struct CreateMutex {
  void Describe(Schema& s) {
    s.Doc(
         "A mutex for AtomicIter, which Save and Load know too. Nets of one "
         "workspace never run at once, so it locks nothing.")
        .Output("mutex", "Not a tensor.", kNoGradient);
  }
  void RunOnBlobs(const BlobOperands& operands) const {
    Blob& blob = *operands.outputs[0];
    if (!blob.object<Mutex>()) blob.SetObject(std::make_shared<Mutex>());
  }
};

struct LearningRate {
  enum class Policy {
    kFixed,
    kStep,
    kExp,
    kInv,
    kPoly
  } policy = Policy::kFixed;
  double base_lr = 0;
  std::optional<double> gamma, power;
  std::optional<int64_t> stepsize, max_iter;

  void Describe(Schema& s) {
    s.Doc(
         "base_lr times a factor for step i: 1 (fixed), gamma^floor(i / "
         "stepsize) (step), gamma^i (exp), "
         "(1 + gamma * i)^-power (inv), or (1 - i / max_iter)^power, and 0 "
         "from max_iter on (poly).")
        .Input("iter", "One integer.", kNoGradient)
        .Output("lr", "A float32 scalar.", kNoGradient)
        .Arg("base_lr", &base_lr, "The rate at step 0.")
        .Required()
        .Arg("policy", &policy, {"fixed", "step", "exp", "inv", "poly"},
             "The factor.")
        .Required()
        .Arg("gamma", &gamma, "For step, exp and inv.")
        .Arg("power", &power, "For inv and poly.")
        .Arg("stepsize", &stepsize, "For step.")
        .Arg("max_iter", &max_iter, "For poly.");
  }

  void Prepare(Shapes& s) const {
    const auto need = [](bool needed, std::string_view name, double value) {
      DOPPIO_ENFORCE(!needed || value > 0, "this policy needs a positive {}",
                     name);
    };
    need(policy != Policy::kFixed && policy != Policy::kPoly, "gamma",
         gamma.value_or(0));
    need(policy >= Policy::kInv, "power", power.value_or(0));
    need(policy == Policy::kStep, "stepsize", stepsize.value_or(0));
    need(policy == Policy::kPoly, "max_iter", max_iter.value_or(0));
    s.ExpectSize(0, 1);
    s.SetOutput(0, {});
  }

  double At(int64_t i) const {
    switch (policy) {  // clang-format off
      case Policy::kStep: return base_lr * std::pow(*gamma, i / *stepsize);
      case Policy::kExp: return base_lr * std::pow(*gamma, i);
      case Policy::kInv: return base_lr * std::pow(1 + *gamma * i, -*power);
      case Policy::kPoly: return base_lr * std::pow(std::max(0.0, 1 - 1.0 * i / *max_iter), *power);
      default: return base_lr;
    }  // clang-format on
  }

  void Run(const Context& /*ctx*/, Indices iter, Out<float> lr) const {
    lr[0] = static_cast<float>(At(iter[0]));
  }

  void Reference(Indices iter, Result<double> lr) const {
    lr.Resize({});
    lr[0] = base_lr;
    for (int64_t i = 1; i <= iter[0]; ++i) {
      if (policy == Policy::kExp ||
          (policy == Policy::kStep && i % *stepsize == 0))
        lr[0] *= *gamma;
    }
    if (policy == Policy::kInv) lr[0] /= std::pow(1 + *gamma * iter[0], *power);
    if (policy == Policy::kPoly)
      lr[0] *= std::pow(
          1.0 * (*max_iter - std::min(iter[0], *max_iter)) / *max_iter, *power);
  }

  void Examples(Samples& s) const {
    for (const char* name : {"fixed", "step", "exp", "inv", "poly"}) {
      s.Add(name, {Integers({1}, 0, 50)},
            {{"policy", name},
             {"base_lr", -0.1},
             {"gamma", 0.9},
             {"power", 1.5},
             {"stepsize", 7},
             {"max_iter", 40}});
    }
    s.Add("no gamma", {GivenIntegers({1})},
          {{"policy", "exp"}, {"base_lr", 0.1}})
        .Fails("positive gamma");
  }
};

}  // namespace

void RegisterSchedule(Registry& r) {
  r.Add<Iter, int64_t>("Iter");
  r.Add<AtomicIter, int64_t>("AtomicIter");
  r.Add<CreateMutex>("CreateMutex");
  r.Add<LearningRate, int64_t>("LearningRate");
}

}  // namespace doppio::optimizer
