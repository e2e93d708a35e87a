// The formats behind tensor_files.h. Their errors leave the path to the caller.

#ifndef DOPPIO_WORKSPACE_IO_FORMATS_H_
#define DOPPIO_WORKSPACE_IO_FORMATS_H_

#include <string>
#include <string_view>

#include "doppio/workspace/io/byte_stream.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio::io {

struct NpyLayout {
  StoredType type;
  Shape shape;
  bool fortran_order = false;
};

// Leaves the stream at the elements.
NpyLayout ReadNpyHeader(ByteStream& stream);
Tensor ReadNpy(ByteStream& stream);

// NumPy lacks bfloat16. For that this fills and returns `widened`.
const Tensor& ForNumPy(const Tensor& tensor, Tensor& widened);
// A .npy file is the one and then the other.
std::string NpyHeader(const TensorType& type);
std::string_view NpyElements(const Tensor& tensor);

NamedTensors ReadNpz(const std::string& path);
NamedTensors ParseNpz(std::string_view bytes);
void WriteNpz(const std::string& temporary, const NamedTensors& tensors);

NamedTensors ReadSafetensors(const std::string& path, int64_t file_size);
NamedTensors ParseSafetensors(std::string_view bytes);
void WriteSafetensors(const std::string& temporary,
                      const NamedTensors& tensors);

Tensor ReadIdx(ByteStream& stream);

// Its bytes, inflated if need be. This one's errors do name the file.
std::string ReadTableFile(const std::string& file);

// The shortest text that gives the element back. The tensor is on the host.
std::string ElementAsText(const Tensor& tensor, int64_t i);

// `says_commas` is whether the file's name promises commas between cells.
Tensor ParseTable(std::string_view text, bool says_commas);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_FORMATS_H_
