// ONNX's element types and stored tensors.

#ifndef DOPPIO_WORKSPACE_ONNX_TENSORS_H_
#define DOPPIO_WORKSPACE_ONNX_TENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

// Marks the errors that say what Doppio lacks, whatever a node's inputs are.
// The importer's caller does not see it.
inline constexpr ErrorCode kLack = ErrorCode::kNotFound;

// By ONNX's number. Throws for a type that Doppio lacks.
DType ElementType(int64_t number);

// With -1 for those that are open.
std::vector<int64_t> DeclaredExtents(const file::ValueInfo::TensorType& type);

class TensorReader {
 public:
  // With no folder, external data is refused.
  explicit TensorReader(std::string folder = "") : folder_(std::move(folder)) {}

  // Allocates only after it has seen the data's size.
  Tensor Read(const file::Tensor& proto);

 private:
  std::string Resolve(const std::string& location) const;

  std::string folder_;
  std::map<std::string, int64_t> bytes_read_;  // By external file.
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TENSORS_H_
