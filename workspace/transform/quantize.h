// Storing a model's weights in 8 or 4 bits. docs/quantization.md is the guide.

#ifndef DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_H_
#define DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/net_options.h"

namespace doppio {

struct QuantizeOptions {
  int bits = 8;  // Or 4.
  // The weights that share a scale: 16, 32, 64, 128 or 256.
  int64_t block_size = 32;
  // By default a product rounds its other operand to 8 bits as it runs, so that
  // it multiplies integers. That is much faster if it has many rows.
  bool exact_activations = false;
  // Names of weights to leave as they are. `*` stands for any text.
  std::vector<std::string> keep = {};
  // An .onnx for an .onnx, or a .pbtxt, .prototxt or .pb for any model. It may
  // be the file that is read.
  std::string output;
  // An archive for the weights. It is needed unless the output is an .onnx.
  std::string weights_output = {};
  // How errors spell that option, for a host that has its own name for it.
  std::string weights_option = "weights_output";
  // With `inputs`, both models are timed on them and their `outputs` compared.
  LoadOptions load = {};
  NetOptions net = {};
};

struct Quantization {
  struct Change {
    double before, after;
  };
  struct Output {
    std::string name;
    double error;  // Relative, in the Frobenius norm.
    // For floats: the share of the rows along the last axis whose largest
    // element is the same one, as the next token or the class would be.
    std::optional<double> same_argmax;
  };

  int bits = 0;
  int64_t products = 0, tables = 0;  // The operators that were replaced.
  double weight_error = 0;           // Relative, of all that was quantised.
  // Of the file and its external data, or else of a net's weights.
  Change bytes = {};
  // These two need inputs. The time is a run's median.
  std::optional<Change> nanoseconds;
  std::vector<Output> outputs;
};

// Reads any model that LoadModel does. It writes only after the new model has
// loaded, and has run on the inputs, so an error leaves every file as it was.
DOPPIO_EXPORT Quantization QuantizeModel(const std::string& path,
                                         const QuantizeOptions& options);

DOPPIO_EXPORT std::string QuantizationAsText(const Quantization& quantization);
DOPPIO_EXPORT std::string QuantizationAsJson(const Quantization& quantization);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRANSFORM_QUANTIZE_H_
