// Attention, and the block that is built around it.

#include "doppio/core/error.h"
#include "doppio/workspace/layers/weights.h"
#include "doppio/workspace/math/call_site.h"
#include "doppio/workspace/math/functions.h"

namespace doppio::layers {
namespace {

void EnforceSequences(const char* what, const Symbol& x) {
  DOPPIO_ENFORCE(x.rank() == 3,
                 "{} must be [batch, positions, width], but is {}", what,
                 x.ToString());
}

}  // namespace

Layer Attention(int64_t heads, const AttentionOptions& options) {
  const auto body = [=](Scope& s, Symbols inputs) {
    const math::CallSite no_line{std::string()};
    DOPPIO_ENFORCE(inputs.size() <= 3,
                   "it takes X, a memory and a mask, but got {} inputs",
                   inputs.size());
    inputs.resize(3);
    const Symbol &x = inputs[0], &memory = inputs[1].empty() ? x : inputs[1];
    EnforceSequences("the input", x);
    EnforceSequences("the memory", memory);
    const int64_t width = Features(x, -1), key_heads = options.key_heads == 0
                                                           ? heads
                                                           : options.key_heads;
    EnforcePositive("the number of heads", heads);
    EnforcePositive("the number of key heads", key_heads);
    DOPPIO_ENFORCE(width % heads == 0, "{} heads must divide the width, {}",
                   heads, width);
    DOPPIO_ENFORCE(heads % key_heads == 0, "{} key heads must divide {} heads",
                   key_heads, heads);
    const DenseOptions dense = {.bias = options.bias};
    const auto reshaped = [&](const Symbol& y,
                              const std::vector<int64_t>& shape) {
      return s.Op("Reshape", {y}, {{"shape", shape}, {"always_copies", 1}});
    };
    const auto split = [&](const char* prefix, const Symbol& from,
                           int64_t count) {
      const Symbol all =
          Projection(s, prefix, from, count * (width / heads), dense);
      return math::swapaxes(reshaped(all, {0, 0, count, width / heads}), 1, 2);
    };
    const Symbol q = split("query/", x, heads),
                 k = split("key/", memory, key_heads),
                 v = split("value/", memory, key_heads);
    const Symbol mixed = math::attention(q, k, v, inputs[2], options.causal);
    return Projection(s, "output/",
                      reshaped(math::swapaxes(mixed, 1, 2), {0, 0, width}),
                      width, dense);
  };
  return Layer("Attention", body, 0);
}

Layer TransformerBlock(int64_t heads, const TransformerOptions& options) {
  const auto norm = [&](const char* name) {
    return (options.rms_norm ? RMSNorm() : LayerNorm()).Named(name);
  };
  const Layer perceptron("Perceptron", [=](Scope& s, const Symbols& x) {
    const int64_t width = Features(x[0], -1);
    const DenseOptions dense = {.bias = options.bias};
    const Symbol hidden = Projection(
        s, "hidden/", x[0],
        options.hidden == 0 ? CheckedMul(4, width) : options.hidden, dense);
    return Projection(s, "output/", s.Op(options.activation, {hidden}), width,
                      dense);
  });
  const auto body = [=, first_norm = norm("attention_norm"),
                     second_norm = norm("perceptron_norm"),
                     attention = Attention(
                         heads, {options.causal, options.key_heads,
                                 options.bias})](Scope& s, Symbols inputs) {
    const math::CallSite no_line{std::string()};
    DOPPIO_ENFORCE(inputs.size() <= 2,
                   "it takes X and a mask, but got {} inputs", inputs.size());
    inputs.resize(2);
    const auto dropped = [&](const Symbol& y) {
      if (options.dropout == 0) return y;
      return s.Op("Dropout", {y}, {{"ratio", options.dropout}, {"is_test", 0}});
    };
    const Symbol h =
        inputs[0] +
        dropped(attention({first_norm(inputs[0]), Symbol(), inputs[1]}));
    return h + dropped(perceptron(second_norm(h)));
  };
  return Layer("TransformerBlock", body, 0);
}

}  // namespace doppio::layers
