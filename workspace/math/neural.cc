// Functions for classes and for attention.

#include <limits>

#include "doppio/workspace/math/operations.h"
#include "doppio/workspace/math/traced_function.h"

namespace doppio::math {
namespace {

Ints RowsOf(const Symbol& logits) {
  if (logits.rank() == 0) Refuse("the logits need an axis for the classes");
  return {ExtentsOf(logits).begin(), ExtentsOf(logits).end() - 1};
}

}  // namespace

Symbol one_hot(const Operand& labels, int64_t classes, DType dtype) {
  const CallSite site(labels, "one_hot");
  if (IsFloat(labels.dtype()))
    Refuse("the labels must be integers, but are {}", labels.ToString());
  if (classes < 1) Refuse("there must be a class, got {}", classes);
  const Symbol wide = Converted(labels, DType::kInt64);
  const Symbol checked = ApplyAs(TypeOf(wide), "EnforceRange",
                                 {wide, 0, classes - 1}, {{"what", "a label"}});
  return astype(expand_dims(checked, -1) == arange(classes), dtype);
}

Symbol categorical(const Operand& logits) {
  const CallSite site(logits, "categorical");
  const Symbol x = Promoted(logits, AtLeast::kFloats);
  // A logit of minus infinity forbids its class.
  return ApplyAs({DType::kInt64, RowsOf(x)}, "CategoricalSample",
                 {x, x != -std::numeric_limits<double>::infinity()});
}

Symbol cross_entropy(const Operand& logits, const Operand& labels) {
  const CallSite site(logits, "cross_entropy");
  const Symbol x = Promoted(logits, AtLeast::kFloats);
  const bool are_classes = !IsFloat(labels.dtype());
  const Ints rows = RowsOf(x), &wanted = are_classes ? rows : ExtentsOf(x);
  if (!MayMatch(wanted, ExtentsOf(labels))) {
    Refuse(
        "the logits {} need integer labels {}, or probabilities of their own "
        "shape, but the labels are {}",
        AsText(ExtentsOf(x)), AsText(rows), labels.ToString());
  }
  Arguments args = {{"axis", x.rank() - 1}};
  if (!are_classes) args.Set({"label_prob", 1});
  const DType dtype = !are_classes                      ? x.dtype()
                      : labels.dtype() == DType::kInt32 ? DType::kInt32
                                                        : DType::kInt64;
  const Symbols inputs = {x, Converted(labels, dtype)};
  const ArrayType scalar = {x.dtype()};
  return WriteOrRun(inputs, [&](Trace& trace) {
    // The probabilities come first, and are of no use here.
    return Symbols{trace.Apply("SoftmaxWithLoss", inputs, args, 2, &scalar)[1]};
  })[0];
}

Symbol mse(const Operand& predictions, const Operand& targets) {
  const CallSite site(predictions, "mse");
  if (!MayMatch(ExtentsOf(predictions), ExtentsOf(targets))) {
    Refuse("the predictions {} and the targets {} must have one shape",
           AsText(ExtentsOf(predictions)), AsText(ExtentsOf(targets)));
  }
  const Symbols x = Promoted({predictions, targets}, AtLeast::kFloats);
  const Symbol errors = x[0] - ApplyAs({x[0].dtype(), ExtentsOf(x[0])},
                                       "EnsureLike", {x[1], x[0]});
  return mean(square(IsComplex(errors.dtype()) ? abs(errors) : errors));
}

Symbol dropout(const Operand& x, double ratio) {
  const CallSite site(x, "dropout");
  if (!(ratio >= 0 && ratio < 1))
    Refuse("the ratio must be in [0, 1), got {}", ratio);
  return where(uniform_like(x) >= ratio, x / (1 - ratio), 0);
}

Symbol attention(const Operand& q, const Operand& k, const Operand& v,
                 const Symbol& mask, bool causal, std::optional<double> scale) {
  const CallSite site(q, "attention");
  Symbols x = Promoted({q, k, v}, AtLeast::kFloats);
  if (q.rank() < 2 || k.rank() != q.rank() || v.rank() != q.rank() ||
      !MayMatch(ExtentsOf(q).back(), ExtentsOf(k).back()) ||
      !MayMatch(ExtentsOf(k).end()[-2], ExtentsOf(v).end()[-2])) {
    Refuse("the queries {}, keys {} and values {} do not fit together",
           AsText(ExtentsOf(q)), AsText(ExtentsOf(k)), AsText(ExtentsOf(v)));
  }
  if (!mask.empty())
    x.push_back(
        Converted(mask, IsFloat(mask.dtype()) ? x[0].dtype() : DType::kBool));
  Arguments args;
  if (causal) args = {{"causal", 1}, {"align", "end"}};
  if (scale) args.Set({"scale", *scale});
  ArrayType result = {x[0].dtype(), ExtentsOf(q)};
  result.extents.back() = ExtentsOf(v).back();
  return ApplyAs(result, "Attention", x, args);
}

}  // namespace doppio::math
