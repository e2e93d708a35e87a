// ONNX's element types and stored tensors.

#ifndef DOPPIO_WORKSPACE_ONNX_TENSORS_H_
#define DOPPIO_WORKSPACE_ONNX_TENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

inline constexpr int kBfloat16 = 16;

// The type in which values of an ONNX type are computed. Throws for integers
// that Doppio lacks, since wider ones would not wrap around as they do.
DType ComputedType(int64_t element_type);

class TensorReader {
 public:
  // With no folder, external data is refused.
  explicit TensorReader(std::string folder = "") : folder_(std::move(folder)) {}

  // Widens narrow types. Allocates only after it has seen the data's size.
  Tensor Read(const file::Tensor& proto);

 private:
  std::string Resolve(const std::string& location) const;

  std::string folder_;
  std::map<std::string, int64_t> bytes_read_;  // By external file.
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TENSORS_H_
