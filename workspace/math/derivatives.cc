// A derivative traces its function, appends the backward pass to that graph,
// and calls the whole.

#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/math/operations.h"
#include "doppio/workspace/math/traced_function.h"

namespace doppio::math {
namespace {

// A function whose results are being joined by their derivatives.
class Derivation {
 public:
  Derivation(const Body& f, const Symbols& x)
      : x_(Variables(x)),
        traced_(
            TraceFunction([&](const Symbols& at) { return CallUsers(f, at); },
                          TypesOf(x_), x_)),
        wrt_(traced_.region.inputs.begin(),
             traced_.region.inputs.begin() + std::ssize(x)),
        of_(traced_.region.outputs),
        results_(traced_.results) {
    if (of_.empty()) Refuse("the function returns nothing");
  }

  Graph& graph() { return traced_.region.graph; }
  const Values& of() const { return of_; }
  const Values& wrt() const { return wrt_; }
  const ArrayTypes& results() const { return results_; }
  ArrayTypes variables() const { return TypesOf(x_); }

  // New inputs for vectors that must be like `wanted`.
  Values Inputs(const char* what, const Symbols& vectors,
                const ArrayTypes& wanted) {
    if (vectors.size() != wanted.size())
      Refuse("it needs {} {}s, got {}", wanted.size(), what, vectors.size());
    Values inputs;
    for (size_t i = 0; i < vectors.size(); ++i) {
      if (!MayMatch(ExtentsOf(vectors[i]), wanted[i].extents) ||
          (IsComplex(vectors[i].dtype()) && !IsComplex(wanted[i].dtype)))
        Refuse("{} {} must be {}, but is {}", what, i, wanted[i].ToString(),
               vectors[i].ToString());
      traced_.captured.push_back(Converted(vectors[i], wanted[i].dtype));
      traced_.region.inputs.push_back(inputs.emplace_back(graph().NewValue()));
    }
    return inputs;
  }

  // Where a derivative is none, it is zeros like that of `like`.
  void Add(const Values& derivatives, const Values& like,
           const ArrayTypes& types) {
    for (size_t i = 0; i < derivatives.size(); ++i) {
      traced_.region.outputs.push_back(
          derivatives[i] ? derivatives[i] : graph().Op("FillLike", {like[i]}));
      traced_.results.push_back(
          {types[i].dtype, types[i].extents, types[i].is_weak});
    }
  }

  Derivatives Finish() {
    RemoveDeadNodes(graph(), traced_.region.outputs);
    const Symbols all = Call(traced_, x_);
    const auto middle = all.begin() + std::ssize(of_);
    return {{all.begin(), middle}, {middle, all.end()}};
  }

 private:
  static Symbols Variables(Symbols x) {
    for (Symbol& variable : x) {
      if (!IsFloat(variable.dtype()))
        Refuse("only floats have derivatives, but a variable is {}",
               variable.ToString());
      variable = Converted(variable, Widened(variable.dtype()));
    }
    return x;
  }

  Symbols x_;
  TracedFunction traced_;
  Values wrt_, of_;
  ArrayTypes results_;
};

}  // namespace

Derivatives value_and_grad(const Body& f, const Symbols& x) {
  const CallSite site(f.where(), "grad");
  Derivation d(f, x);
  const ArrayType& loss = d.results()[0];
  if (loss.rank() > 0 || !IsFloat(loss.dtype) || IsComplex(loss.dtype))
    Refuse(
        "the function must return a real scalar, but returns {}; sum it, or "
        "take its jacobian",
        loss.ToString());
  d.Add(Differentiate(d.graph(), {d.of()[0]}, {}, d.wrt()), d.wrt(),
        d.variables());
  return d.Finish();
}

Derivatives vjp(const Body& f, const Symbols& x, const Symbols& cotangents) {
  const CallSite site(f.where(), "vjp");
  Derivation d(f, x);
  const Values seeds = d.Inputs("cotangent", cotangents, d.results());
  d.Add(Differentiate(d.graph(), d.of(), seeds, d.wrt()), d.wrt(),
        d.variables());
  return d.Finish();
}

Derivatives jvp(const Body& f, const Symbols& x, const Symbols& tangents) {
  const CallSite site(f.where(), "jvp");
  Derivation d(f, x);
  const Values along = d.Inputs("tangent", tangents, d.variables());
  d.Add(DifferentiateForward(d.graph(), d.of(), d.wrt(), along), d.of(),
        d.results());
  return d.Finish();
}

Symbols jacobians(const Body& f, const Symbols& x) {
  const CallSite site(f.where(), "jacobian");
  Derivation d(f, x);
  for (size_t i = 0; i < d.of().size(); ++i) {
    const ArrayType& result = d.results()[i];
    if (!IsFloat(result.dtype) || IsComplex(result.dtype))
      Refuse("the function must return real numbers, but returns {}",
             result.ToString());
    ArrayTypes types = d.variables();
    for (ArrayType& type : types) {
      type.extents.insert(type.extents.begin(), result.extents.begin(),
                          result.extents.end());
      type.is_weak &= type.rank() == 0;
    }
    d.Add(Jacobians(d.graph(), d.of()[i], d.wrt()), {}, types);
  }
  return d.Finish().derivatives;
}

}  // namespace doppio::math
