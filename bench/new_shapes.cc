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

constexpr int kKept = 8;
constexpr std::string_view kPast = "past_key_values";

Tensor Row(const std::vector<int64_t>& tokens) {
  return Tensor::Of({1, std::ssize(tokens)}, tokens);
}

class Comparison {
 public:
  Comparison(const std::string& model, int threads)
      : predictor_(Predictor::FromFiles(model, "", {.threads = threads})) {}

  Named Run(const Named& named) const {
    Named results;
    Tensors outputs = predictor_.Run(InOrder(named));
    for (size_t i = 0; i < outputs.size(); ++i)
      results[predictor_.outputs()[i]] = std::move(outputs[i]);
    return results;
  }

  // Runs at a new shape, and then again. With `keep`, Print runs it once more.
  Named Time(const Named& named, bool keep) {
    Named results;
    first_.push_back(Seconds([&] { results = Run(named); }));
    Named again;
    repeated_.push_back(Seconds([&] { again = Run(named); }));
    if (keep) kept_.push_back(named);
    return results;
  }

  void Print() const {
    std::vector<double> ratios;
    for (size_t i = 0; i < first_.size(); ++i)
      ratios.push_back(first_[i] / repeated_[i]);
    std::vector<Tensors> inputs, outputs;
    for (const Named& named : kept_)
      outputs.push_back(predictor_.Run(inputs.emplace_back(InOrder(named))));
    const int64_t count = AllocationsIn([&] {
      for (size_t i = 0; i < inputs.size(); ++i)
        predictor_.Run(inputs[i], outputs[i]);
    });
    fmt::print(
        "Medians over {} shapes: {:.3f} ms when new, {:.3f} ms when repeated, "
        "and a ratio of {:.3f}.\n"
        "Runs at the last {} shapes allocate {} times.\n",
        first_.size(), 1e3 * Median(first_), 1e3 * Median(repeated_),
        Median(ratios), kept_.size(), count);
  }

 private:
  static double Median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  Tensors InOrder(const Named& named) const {
    Tensors inputs;
    for (const std::string& name : predictor_.inputs()) {
      const Tensor& input = named.at(name);
      inputs.push_back(Tensor::Borrow(input.dtype(), input.shape(),
                                      const_cast<void*>(input.raw())));
    }
    return inputs;
  }

  template <class Work>
  static double Seconds(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         start)
        .count();
  }

  Predictor predictor_;
  std::vector<double> first_, repeated_;
  std::vector<Named> kept_;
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
    comparison.Time(cut, i >= 40 - kKept);
  }
}

void Decode(Comparison& comparison, Named inputs) {
  const std::vector<int64_t> prompt =
      inputs.at("input_ids").ToVector<int64_t>();
  int64_t position = std::ssize(prompt);
  Named results = comparison.Run(inputs);
  for (const int64_t token : prompt) {
    for (auto& [name, tensor] : inputs) {
      if (name.starts_with(kPast))
        tensor = std::move(results.at("present" + name.substr(kPast.size())));
    }
    inputs["input_ids"] = Row({token});
    inputs["position_ids"] = Row({position++});
    inputs["attention_mask"] = Row(std::vector<int64_t>(position, 1));
    results =
        comparison.Time(inputs, position > 2 * std::ssize(prompt) - kKept);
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
