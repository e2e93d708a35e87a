// Prints what a shape never seen costs beside the same run repeated, and how
// often runs at recent shapes allocate:
//
//   new_shapes MODEL.onnx INPUTS.npz [THREADS]
//
// The inputs are an encoder's for one text of 47 tokens or more, which is cut
// to each length from 8 to 47. Or they are a decoder's for a prompt, with empty
// past_key_values, and the prompt is then decoded token by token.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/tests/count_allocations.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/predictor.h"

namespace doppio {
namespace {

using Tensors = std::vector<Tensor>;
using Named = std::map<std::string, Tensor>;

constexpr std::string_view kPast = "past_key_values";

Tensor Row(const std::vector<int64_t>& tokens) {
  return Tensor::Of({1, std::ssize(tokens)}, tokens);
}

class Comparison {
 public:
  Comparison(const std::string& model, int threads)
      : predictor_(Predictor::FromFiles(model, "", {.threads = threads})) {}

  Named Run(const Named& named) const {
    Tensors outputs = predictor_.Run(InOrder(named));
    Named results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results[predictor_.outputs()[i]] = std::move(outputs[i]);
    return results;
  }

  void Time(const Named& named) {
    const Tensors inputs = InOrder(named);
    first_.push_back(Seconds(inputs));
    if (!recent_.empty()) Seconds(recent_.back());
    again_.push_back(Seconds(inputs));
    repeated_.push_back(Seconds(inputs));
    if (recent_.size() == 8) recent_.erase(recent_.begin());
    recent_.push_back(inputs);
  }

  void Print() const {
    std::vector<double> ratios;
    for (size_t i = 0; i < first_.size(); ++i)
      ratios.push_back(first_[i] / repeated_[i]);
    std::vector<Tensors> buffers;
    for (const Tensors& inputs : recent_)
      buffers.push_back(predictor_.Run(inputs));
    const int64_t count = AllocationsIn([&] {
      for (size_t i = 0; i < recent_.size(); ++i)
        predictor_.Run(recent_[i], buffers[i]);
    });
    fmt::print(
        "Medians over {} shapes: {:.3f} ms when new, {:.3f} ms when seen "
        "lately, {:.3f} ms when repeated. "
        "New over repeated: {:.3f}.\nRuns at the last {} shapes allocate {} "
        "times.\n",
        first_.size(), 1e3 * Median(first_), 1e3 * Median(again_),
        1e3 * Median(repeated_), Median(ratios), recent_.size(), count);
  }

 private:
  static double Median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  Tensors InOrder(const Named& named) const {
    Tensors inputs;
    for (const std::string& name : predictor_.inputs())
      inputs.push_back(named.at(name));
    return inputs;
  }

  double Seconds(const Tensors& inputs) const {
    const auto start = std::chrono::steady_clock::now();
    const Tensors outputs = predictor_.Run(inputs);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         start)
        .count();
  }

  Predictor predictor_;
  std::vector<double> first_, again_, repeated_;
  std::vector<Tensors> recent_;
};

void Encode(Comparison& comparison, const Named& text) {
  comparison.Run(text);
  for (int i = 0; i < 40; ++i) {
    Named cut;
    for (const auto& [name, tensor] : text) {
      std::vector<int64_t> tokens = tensor.ToVector<int64_t>();
      tokens.resize(8 + 17 * i % 40);  // Each length once, in no order.
      cut[name] = Row(tokens);
    }
    comparison.Time(cut);
  }
}

void Decode(Comparison& comparison, Named inputs) {
  const std::vector<int64_t> prompt =
      inputs.at("input_ids").ToVector<int64_t>();
  int64_t position = std::ssize(prompt);
  for (const int64_t token : prompt) {
    const Named results = comparison.Run(inputs);
    for (auto& [name, tensor] : inputs) {
      if (name.starts_with(kPast))
        tensor = results.at("present" + name.substr(kPast.size()));
    }
    inputs["input_ids"] = Row({token});
    inputs["position_ids"] = Row({position++});
    inputs["attention_mask"] = Row(std::vector<int64_t>(position, 1));
    comparison.Time(inputs);
  }
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) try {
  DOPPIO_ENFORCE(argc == 3 || argc == 4,
                 "usage: new_shapes MODEL.onnx INPUTS.npz [THREADS]");
  doppio::Comparison comparison(argv[1], argc == 4 ? std::stoi(argv[3]) : 0);
  doppio::Named inputs;
  bool decodes = false;
  for (auto& [name, tensor] : doppio::ReadTensors(argv[2])) {
    decodes |= name.starts_with(doppio::kPast);
    inputs[name] = std::move(tensor);
  }
  if (decodes) {
    doppio::Decode(comparison, inputs);
  } else {
    doppio::Encode(comparison, inputs);
  }
  comparison.Print();
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
