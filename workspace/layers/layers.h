// The usual layers. Each finds its input's size when it is first used. Images
// are [batch, channels, height, width].

#ifndef DOPPIO_WORKSPACE_LAYERS_LAYERS_H_
#define DOPPIO_WORKSPACE_LAYERS_LAYERS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/layers/model.h"

namespace doppio::layers {

// Weights start uniform by Glorot's rule, times `gain`, and biases at zero.
struct DenseOptions {
  std::string activation = "none";  // Or relu, tanh, sigmoid.
  bool bias = true;
  double gain = 1;
};
// activation(X W + b) over the last axis.
DOPPIO_EXPORT Layer Dense(int64_t units, const DenseOptions& options = {});

struct ConvOptions {
  std::string activation = "none";
  int64_t stride = 1, pad = 0, dilation = 1, groups = 1;
  bool bias = true;
  double gain = 1;
};
DOPPIO_EXPORT Layer Conv2D(int64_t filters, int64_t kernel,
                           const ConvOptions& options = {});

// A dense layer whose weights are a tensor train; see `doppio ops TT`.
DOPPIO_EXPORT Layer TT(const std::vector<int64_t>& input_sizes,
                       const std::vector<int64_t>& output_sizes,
                       const std::vector<int64_t>& ranks,
                       const std::string& activation = "none");

struct RecurrentOptions {
  int64_t layers = 1;  // Each reads the sequence that the one before gives.
  bool bidirectional = false;
  // Whether to give [batch, steps, directions * units], or else each row's last
  // H in each direction, as [batch, directions * units].
  bool sequence = true;
  // If not, X and a sequence that is given are [steps, batch, ...], which saves
  // two transposes.
  bool batch_first = true;
  bool bias = true;
  double dropout = 0;  // Between the layers.
};
// Their inputs are X [batch, steps, features], and optionally the rows' lengths
// [batch] and an initial state. Layer::Results also gives the last state.
// A state is [batch, parts, units]. Layer by layer, its parts are H in each
// direction, and then an LSTM's C in each direction.
DOPPIO_EXPORT Layer LSTM(int64_t units, const RecurrentOptions& options = {});
DOPPIO_EXPORT Layer GRU(int64_t units, const RecurrentOptions& options = {});
DOPPIO_EXPORT Layer RNN(int64_t units, const RecurrentOptions& options = {},
                        const std::string& activation = "tanh");  // Or relu.

struct AttentionOptions {
  bool causal = false;  // Whether each position sees none after it.
  // If positive, the keys and values have only so many heads.
  int64_t key_heads = 0;
  bool bias = true;
};
// Multi-head attention. Its inputs are X [batch, positions, width], and
// optionally a memory to attend to in place of X, and a mask that broadcasts to
// [batch, heads, queries, keys] and is true where a key is seen.
DOPPIO_EXPORT Layer Attention(int64_t heads,
                              const AttentionOptions& options = {});

struct TransformerOptions {
  bool causal = false;
  int64_t key_heads = 0;
  int64_t hidden = 0;               // By default four times the width.
  std::string activation = "Gelu";  // An operator with one input.
  bool rms_norm = false;            // In place of LayerNorm.
  double dropout = 0;               // Of what each half adds.
  bool bias = true;
};
// H = X + Attention(norm(X)), and then H + a perceptron of norm(H). Its inputs
// are X [batch, positions, width], and optionally Attention's mask.
DOPPIO_EXPORT Layer TransformerBlock(int64_t heads,
                                     const TransformerOptions& options = {});

// A stride of 0 is the kernel's size.
DOPPIO_EXPORT Layer MaxPool(int64_t kernel, int64_t stride = 0,
                            int64_t pad = 0);
DOPPIO_EXPORT Layer AveragePool(int64_t kernel, int64_t stride = 0,
                                int64_t pad = 0);
// To [batch, channels].
DOPPIO_EXPORT Layer GlobalAveragePool();

// For each index of axis 1, with running statistics for the inference form.
DOPPIO_EXPORT Layer BatchNorm(double momentum = 0.9, double epsilon = 1e-5);
// Over the last axis.
DOPPIO_EXPORT Layer LayerNorm(double epsilon = 1e-5);
// The same without the mean and the bias: scale X / sqrt(mean(X^2) + epsilon).
DOPPIO_EXPORT Layer RMSNorm(double epsilon = 1e-6);
// Does nothing in the inference form.
DOPPIO_EXPORT Layer Dropout(double ratio);

// From integers in [0, count) to [..., width].
DOPPIO_EXPORT Layer Embedding(int64_t count, int64_t width);

// Both keep the first axis. One of `extents` may be -1, for what is left.
DOPPIO_EXPORT Layer Flatten();
DOPPIO_EXPORT Layer Reshape(const std::vector<int64_t>& extents);
// Of any number of inputs.
DOPPIO_EXPORT Layer Concatenate(int64_t axis = -1);

// One operator with one input, such as Activation("Gelu").
DOPPIO_EXPORT Layer Activation(const std::string& type,
                               const Arguments& args = {});
DOPPIO_EXPORT Layer Lambda(std::function<Symbol(Scope&, const Symbol&)> body);
// The first layer gets all the inputs.
DOPPIO_EXPORT Layer Sequential(std::vector<Layer> layers);

}  // namespace doppio::layers

#endif  // DOPPIO_WORKSPACE_LAYERS_LAYERS_H_
