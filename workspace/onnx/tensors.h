// ONNX's element types and stored tensors.

#ifndef DOPPIO_WORKSPACE_ONNX_TENSORS_H_
#define DOPPIO_WORKSPACE_ONNX_TENSORS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::onnx {

// Marks the errors that say what Doppio lacks, whatever a node's inputs are.
// The importer's caller does not see it.
inline constexpr ErrorCode kLack = ErrorCode::kNotFound;

// By ONNX's number. Throws for a type that Doppio lacks.
DType ElementType(int64_t number);
int ElementTypeNumber(DType dtype);

// With -1 for those that are open.
std::vector<int64_t> DeclaredExtents(const file::ValueInfo::TensorType& type);

class TensorReader {
 public:
  // Of a tensor's raw_data in the model's own file.
  struct Place {
    int64_t offset, bytes;
  };
  using Places = std::map<const file::Tensor*, Place>;

  // For a model in memory. It refuses external data.
  TensorReader() = default;
  TensorReader(std::string folder, std::unique_ptr<InputFile> model,
               Places places)
      : folder_(std::move(folder)),
        model_(std::move(model)),
        places_(std::move(places)) {}

  // Reads the initializers that are on the disk, on so many threads, and keeps
  // each for the first Read of it. That reports what is wrong with one.
  void Preload(const file::Graph& graph, int threads);

  // Allocates only after it has seen the data's size.
  Tensor Read(const file::Tensor& proto);
  // The same, but keeps the tensor for the next Read.
  const Tensor& Peek(const file::Tensor& proto);
  // Whether the message lacks the tensor's elements.
  bool IsOnDisk(const file::Tensor& proto) const {
    return proto.data_location() == 1 || places_.contains(&proto);
  }

 private:
  struct Source {
    std::string path;  // Empty for the model's own file.
    int64_t offset;
  };

  // None if the elements are in the message.
  std::optional<Source> Locate(const file::Tensor& proto,
                               const TensorType& type);
  void ReadFrom(const std::string& path,
                std::span<const InputFile::Piece> pieces, int threads) const;
  std::string Resolve(const std::string& location) const;

  std::string folder_;
  std::unique_ptr<InputFile> model_;
  Places places_;
  std::map<const file::Tensor*, Tensor> preloaded_;
  std::map<std::string, int64_t> bytes_read_;  // By external file.
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_TENSORS_H_
