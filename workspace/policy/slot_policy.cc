#include "doppio/workspace/policy/slot_policy.h"

#include <algorithm>
#include <limits>

#include "doppio/core/error.h"

namespace doppio::policy {
namespace {

using layers::Layer;
using layers::Scope;
using layers::Symbol;
using layers::Symbols;

// The library's own lines would not help in a message.
constexpr std::source_location kNoLine;

Symbol AsFloat(Scope& s, const Symbol& x) {
  return x.dtype() == s.dtype() ? x : s.Op("Cast", {x}, {{"to", s.dtype()}});
}

Symbol WithLastAxis(Scope& s, const Symbol& x) {
  return s.Op("ExpandDims", {x}, {{"dims", {x.shape().rank()}}});
}

// From scores [..., slots, 1] and the mask.
Symbol MaskedLogits(Scope& s, const Symbols& x) {
  const double lowest = s.dtype() == DType::kFloat32
                            ? std::numeric_limits<float>::lowest()
                            : std::numeric_limits<double>::lowest();
  return s.Op("Formula",
              {s.Op("Squeeze", {x[0]}, {{"dims", {x[1].shape().rank()}}}),
               AsFloat(s, x[1])},
              {{"formula",
                fmt::format("score, mask -> mask != 0 ? score : {}", lowest)}});
}

Layer Scorer(const SlotPolicyOptions& options) {
  std::vector<Layer> stack;
  for (const int64_t width : options.hidden) {
    stack.push_back(layers::Dense(width, {.activation = "relu"}));
    if (options.dropout != 0) stack.push_back(layers::Dropout(options.dropout));
  }
  // Small scores make the first policy nearly uniform.
  stack.push_back(layers::Dense(1, {.gain = 0.2}).Named("score"));
  return layers::Sequential(stack).Named("mlp");
}

}  // namespace

Layer Cast() {
  return Layer("Cast", [](Scope& s, const Symbols& x) {
    return WithLastAxis(s, AsFloat(s, x[0]));
  });
}

Layer Tile(int64_t slots) {
  return Layer("Tile", [=](Scope& s, const Symbols& x) {
    return s.Op("Tile", {WithLastAxis(s, x[0])},
                {{"tiles", slots}, {"axis", x[0].shape().rank()}});
  });
}

Layer Quantile(const std::vector<double>& boundaries) {
  return Layer("Quantile", [=](Scope& s, const Symbols& x) {
    const Symbol table = s.Weights(
        "boundaries", "GivenTensorFill",
        {{"shape", {std::ssize(boundaries)}}, {"values", boundaries}});
    return s.Op("QuantileEncode", {AsFloat(s, x[0]), table});
  });
}

std::vector<double> QuantileBoundaries(std::vector<double> samples,
                                       int64_t count) {
  std::erase_if(samples, [](double x) { return !std::isfinite(x); });
  DOPPIO_ENFORCE(!samples.empty() && count > 0,
                 "cannot find {} boundaries in {} finite samples", count,
                 samples.size());
  std::ranges::sort(samples);
  std::vector<double> boundaries;
  for (int64_t i = 1; i <= count; ++i)
    boundaries.push_back(
        samples[CheckedMul(i, std::ssize(samples)) / (count + 1)]);
  return boundaries;
}

SlotPolicy AddSlotPolicy(layers::Model& model, const SlotPolicyOptions& options,
                         const Shape& outer) {
  const auto mask =
      std::ranges::find(options.features, options.mask,
                        [](const Feature& f) { return f.spec.name; });
  DOPPIO_ENFORCE(mask != options.features.end(),
                 "no feature \"{}\" is there to be the mask", options.mask);
  DOPPIO_ENFORCE(mask->spec.shape.rank() == 1,
                 "the mask must be [slots], but is {}", mask->spec.shape);
  const Shape slots = outer.Concat(mask->spec.shape);

  Symbols encoded;
  for (const Feature& feature : options.features) {
    const TensorSpec& spec = feature.spec;
    const Layer encoder =
        layers::Sequential({feature.encoder}).Named(spec.name);
    encoded.push_back(encoder(
        model.Input(spec.name, outer.Concat(spec.shape), spec.dtype), kNoLine));
    const Shape shape = encoded.back().shape();
    DOPPIO_ENFORCE(
        shape.rank() > 0 && shape.First(-1) == slots,
        "the encoder of \"{}\" must give {} and one more axis, but gives {}",
        spec.name, slots, shape);
  }
  const Symbol scores =
      Scorer(options)(options.combiner(encoded, kNoLine), kNoLine);
  DOPPIO_ENFORCE(scores.shape() == slots.Append(1),
                 "the combiner must keep the axes {}, but the scores are {}",
                 slots, scores.shape());
  const Symbol allowed = model.Find(options.mask);
  return {Layer("MaskedLogits", MaskedLogits, 2)({scores, allowed}, kNoLine),
          allowed};
}

}  // namespace doppio::policy
