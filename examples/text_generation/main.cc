// Has SmolLM2 answer a question, one token at a time. The session carries the
// KV cache from call to call.
//
//   python3 download_smollm2.py smollm2
//   doppio quantize smollm2/model.onnx --bits 8 --output smollm2/q8.onnx
//   example_text_generation smollm2/q8.onnx "Why is the sky blue?"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include "byte_pairs.h"
#include "doppio/core/error.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/session.h"

namespace {

using doppio::Tensor;
using Ids = std::vector<int64_t>;

constexpr int kMostTokens = 256;

// Each "present.0.key" is the next call's "past_key_values.0.key".
doppio::Session StartDecoder(const doppio::Workspace& weights,
                             const doppio::NetDef& net) {
  doppio::SessionOptions options = {.threads = 0};
  for (const std::string& name : net.external_output()) {
    if (name.starts_with("present."))
      options.carry["past_key_values" + name.substr(name.find('.'))] = name;
  }
  doppio::Session decoder(weights, net, options);
  for (const auto& [name, dtype, shape] : decoder.states()) {
    const int64_t heads = shape.value().at(1), width = shape.value().at(3);
    decoder.SetState(name, Tensor(dtype.value(), {1, heads, 0, width}));
  }
  return decoder;
}

// Feeds tokens that follow `seen` others, and returns the likeliest next one.
int64_t NextToken(doppio::Session& decoder, const Ids& ids, int64_t seen) {
  const int64_t count = std::ssize(ids), total = seen + count;
  Ids positions(count);
  std::iota(positions.begin(), positions.end(), seen);
  decoder.Run({{"input_ids", Tensor::Of({1, count}, ids)},
               {"position_ids", Tensor::Of({1, count}, positions)},
               {"attention_mask", Tensor::Of({1, total}, Ids(total, 1))}});
  const Tensor& logits = decoder.Output("logits");
  const auto last = logits.values<float>().last(logits.shape()[-1]);
  return std::ranges::max_element(last) - last.begin();
}

}  // namespace

int main(int count, char** arguments) try {
  DOPPIO_ENFORCE(count == 3, "usage: {} MODEL.onnx QUESTION", arguments[0]);
  const std::filesystem::path path = arguments[1];
  doppio::Workspace weights;
  doppio::Session decoder =
      StartDecoder(weights, doppio::LoadModel(weights, path));
  std::ifstream vocabulary(path.parent_path() / "vocabulary.json");
  DOPPIO_ENFORCE(vocabulary, "there is no vocabulary.json beside the model");
  const BytePairs tokenizer(vocabulary);

  // A turn of the chat lies between these two.
  const int64_t start = tokenizer.Id("<|im_start|>"),
                end = tokenizer.Id("<|im_end|>");
  Ids ids = {start};
  tokenizer.Encode(fmt::format("user\n{}", arguments[2]), ids);
  ids.push_back(end);
  tokenizer.Encode("\n", ids);
  ids.push_back(start);
  tokenizer.Encode("assistant\n", ids);

  int64_t seen = 0;
  for (int step = 0; step < kMostTokens; ++step) {
    const int64_t token = NextToken(decoder, ids, seen);
    if (token == end) break;
    fmt::print("{}", tokenizer.Decode(token));
    std::fflush(stdout);
    seen += std::ssize(ids);
    ids = {token};
  }
  fmt::print("\n");
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
