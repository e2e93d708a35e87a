// What quantising an ONNX model and a net have in common: which weights to
// quantise, and in which forms.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_QUANTIZER_H_
#define DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_QUANTIZER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "doppio/workspace/transform/block_matrix.h"
#include "doppio/workspace/transform/quantize.h"

namespace doppio::transform {

// A model's format describes its weights and their readers, calls Run, and then
// replaces each reader that has got a form.
class WeightQuantizer {
 public:
  struct Form;

  // A weight as one product or Gather reads it.
  struct Reader {
    Shape matrix;     // The weight's elements, as a matrix.
    bool transposed;  // Whether a column of that is an output, or an entry.
    bool is_table;
    const Form* form = nullptr;  // Set by Run, unless the weight stays.
  };

  struct Weight {
    Reader& AddReader(const Shape& matrix, bool transposed, bool is_table) {
      return readers.emplace_back(Reader{matrix, transposed, is_table});
    }

    std::string name;
    TensorType type;
    std::function<Tensor()> read;
    void* owner = nullptr;  // Only the weights of one owner share forms.
    std::deque<Reader> readers = {};
    bool has_other_reader = false;
    bool is_quantized = false;  // Set by Run.
  };

  struct Form {
    BlockMatrix matrix;
    int64_t length;
    std::string numbers_name, scales_name;
    void* owner;
    bool serves_product;
  };

  // Throws if an option is out of range.
  static void Check(const QuantizeOptions& options);

  // The options must outlive it. `names` are those that the model has.
  WeightQuantizer(const QuantizeOptions& options, std::set<std::string> names);

  // What these return keeps its address.
  Weight& Add(Weight weight) {
    return weights_.emplace_back(std::move(weight));
  }
  const std::deque<Weight>& weights() const { return weights_; }
  const std::deque<Form>& forms() const { return forms_; }

  // Fills in the counts and the weights' error. Throws if there is nothing to
  // quantise, or if a name to keep matches no weight.
  void Run(Quantization& report);

  // `stem`, with a suffix if that is taken.
  std::string NewName(std::string stem);

 private:
  BlockFormat FormatFor(const Reader& reader) const;
  bool Shrinks(const Weight& weight) const;
  std::vector<Weight*> Choose();
  bool Quantize(Weight& weight);
  Form& Store(BlockMatrix matrix, const Weight& weight, int64_t length);

  const QuantizeOptions& options_;
  std::set<std::string> names_;
  std::deque<Weight> weights_;
  std::deque<Form> forms_;
};

}  // namespace doppio::transform

#endif  // DOPPIO_WORKSPACE_TRANSFORM_WEIGHT_QUANTIZER_H_
