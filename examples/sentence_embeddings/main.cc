// Turns sentences into embeddings with MiniLM, and prints how alike they are.
//
//   python3 download_minilm.py minilm
//   example_sentence_embeddings minilm/model.onnx "A cat sat." "A kitten lay."

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/session.h"
#include "word_piece.h"

namespace {

using doppio::Tensor;
using Vector = std::vector<float>;

constexpr size_t kMostTokens = 256;  // As in its training.

float Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.F);
}

// The mean of the tokens' states, with length 1.
Vector Embed(doppio::Session& model, const std::vector<int64_t>& ids) {
  const doppio::Shape shape = {1, std::ssize(ids)};
  const std::vector<int64_t> ones(ids.size(), 1), zeros(ids.size());
  model.Run({{"input_ids", Tensor::Of(shape, ids)},
             {"attention_mask", Tensor::Of(shape, ones)},
             {"token_type_ids", Tensor::Of(shape, zeros)}});
  const auto states = model.Output("last_hidden_state").values<float>();
  Vector sum(states.size() / ids.size());
  for (size_t i = 0; i < states.size(); ++i) sum[i % sum.size()] += states[i];
  const float length = std::sqrt(Dot(sum, sum));
  for (float& x : sum) x /= length;
  return sum;
}

}  // namespace

int main(int count, char** arguments) try {
  DOPPIO_ENFORCE(count > 2, "usage: {} MODEL.onnx SENTENCE...", arguments[0]);
  const std::filesystem::path path = arguments[1];
  auto model = doppio::Session::FromFiles(path, "", {.threads = 0});
  std::ifstream vocabulary(path.parent_path() / "vocabulary.json");
  DOPPIO_ENFORCE(vocabulary, "there is no vocabulary.json beside the model");
  const WordPiece tokenizer(vocabulary);

  const std::vector<std::string> sentences(arguments + 2, arguments + count);
  std::vector<Vector> embeddings;
  for (const std::string& sentence : sentences)
    embeddings.push_back(Embed(model, tokenizer.Encode(sentence, kMostTokens)));

  // Each row has a sentence's cosines with all of them.
  for (size_t i = 0; i < sentences.size(); ++i) {
    for (const Vector& other : embeddings)
      fmt::print("{:7.3f}", Dot(embeddings[i], other));
    fmt::print("  {}\n", sentences[i]);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
