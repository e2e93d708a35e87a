// LSTM, GRU and RNN.

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {

void AddRecurrent(Translations& /*table*/) {}

}  // namespace doppio::onnx
