#include "doppio/workspace/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "doppio/core/error.h"
#include "doppio/core/internal/stored_type.h"
#include "doppio/core/sys/file.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::onnx {
namespace {

struct ElementType {
  std::string_view name;
  StoredType stored = {0, 0};  // With no bytes if it cannot be read.
};
// By ONNX's number.
constexpr ElementType kElementTypes[] = {{"undefined"},
                                         {"float32", {'f', 4}},
                                         {"uint8", {'u', 1}},
                                         {"int8", {'i', 1}},
                                         {"uint16", {'u', 2}},
                                         {"int16", {'i', 2}},
                                         {"int32", {'i', 4}},
                                         {"int64", {'i', 8}},
                                         {"string"},
                                         {"bool", {'b', 1}},
                                         {"float16", {'f', 2}},
                                         {"float64", {'f', 8}},
                                         {"uint32", {'u', 4}},
                                         {"uint64"},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", {'u', 2}}};

const ElementType& FindType(int64_t number) {
  DOPPIO_ENFORCE(number >= 0 && number < std::ssize(kElementTypes),
                 "the element type {} is not supported", number);
  const ElementType& type = kElementTypes[number];
  DOPPIO_ENFORCE(type.stored.bytes > 0, "the type {} is not supported",
                 type.name);
  return type;
}

int64_t ParseCount(std::string_view key, const std::string& text) {
  int64_t count = -1;
  const char* end = text.data() + text.size();
  DOPPIO_ENFORCE(
      std::from_chars(text.data(), end, count).ptr == end && count >= 0,
      "the {} of its external data is \"{}\"", key, text);
  return count;
}

// Narrow elements are the low bytes of a list's wider ones.
template <class List>
Tensor FromList(const List& list, const StoredType& type, const Shape& shape) {
  DOPPIO_ENFORCE(list.size() == shape.size(),
                 "its shape is {}, but it holds {} values", shape, list.size());
  return DecodeElements(type, shape, [&](void* stored) {
    char* to = static_cast<char*>(stored);
    for (const auto& value : list) {
      std::memcpy(to, &value, type.bytes);
      to += type.bytes;
    }
  });
}

Tensor FromLists(const file::Tensor& proto, const StoredType& type,
                 const Shape& shape) {
  if (type.kind == 'f' && type.bytes == 4)
    return FromList(proto.float_data(), type, shape);
  if (type.kind == 'f' && type.bytes == 8)
    return FromList(proto.double_data(), type, shape);
  if (type.kind == 'u' && type.bytes == 4)
    return FromList(proto.uint64_data(), type, shape);
  if (type.bytes == 8) return FromList(proto.int64_data(), type, shape);
  return FromList(proto.int32_data(), type, shape);
}

}  // namespace

DType ComputedType(int64_t element_type) {
  if (element_type == kBfloat16) return DType::kFloat32;
  const ElementType& type = FindType(element_type);
  const DType dtype = type.stored.Widened();
  DOPPIO_ENFORCE(IsFloat(dtype) || SizeOf(dtype) == type.stored.bytes,
                 "the type {} is not supported", type.name);
  return dtype;
}

std::string TensorReader::Resolve(const std::string& location) const {
  namespace fs = std::filesystem;
  DOPPIO_ENFORCE(!folder_.empty(),
                 "its data is in \"{}\", so the model must be read from a file",
                 location);
  const auto enforce_inside = [&](const fs::path& relative) {
    DOPPIO_ENFORCE(!relative.empty() && relative.is_relative() &&
                       *relative.begin() != "..",
                   "its external data \"{}\" is outside the model's folder",
                   location);
  };
  DOPPIO_ENFORCE(!location.empty() && location.find('\0') == std::string::npos,
                 "its external data has no valid location");
  enforce_inside(fs::path(location).lexically_normal());
  // Symbolic links may still lead out.
  std::error_code error;
  const fs::path folder = fs::canonical(folder_, error);
  const fs::path path =
      error ? folder : fs::canonical(folder / location, error);
  DOPPIO_ENFORCE(!error, "cannot read its external data \"{}\": {}", location,
                 error.message());
  enforce_inside(path.lexically_relative(folder));
  return path;
}

Tensor TensorReader::Read(const file::Tensor& proto) {
  const StoredType type = FindType(proto.data_type()).stored;
  const Shape shape(
      std::vector<int64_t>(proto.dims().begin(), proto.dims().end()));
  const int64_t bytes = CheckedMul(shape.size(), type.bytes);
  const auto enforce_length = [&](int64_t length) {
    DOPPIO_ENFORCE(length == bytes,
                   "its shape {} takes {} bytes, but it holds {}", shape, bytes,
                   length);
  };
  Tensor tensor;
  if (proto.data_location() == 1) {
    std::string location;
    int64_t offset = 0;
    for (const auto& entry : proto.external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = ParseCount("offset", entry.value());
      if (entry.key() == "length")
        enforce_length(ParseCount("length", entry.value()));
    }
    const std::string path = Resolve(location);
    const int64_t size = FileSize(path);
    DOPPIO_ENFORCE(bytes <= size - offset,
                   "it claims {} bytes from {} on, but {} has {}", bytes,
                   offset, location, size);
    // Or a small file could be read over and over, until memory is full.
    DOPPIO_ENFORCE((bytes_read_[path] += bytes) <= size,
                   "the tensors in {} claim more than its {} bytes", location,
                   size);
    tensor = DecodeElements(type, shape, [&](void* to) {
      std::ifstream data(path, std::ios::binary);
      DOPPIO_ENFORCE(data.seekg(offset).read(static_cast<char*>(to), bytes),
                     "cannot read {}", path);
    });
  } else if (proto.has_raw_data()) {
    enforce_length(std::ssize(proto.raw_data()));
    tensor = DecodeElements(type, shape, [&](void* to) {
      std::ranges::copy(proto.raw_data(), static_cast<char*>(to));
    });
  } else {
    tensor = FromLists(proto, type, shape);
  }
  if (proto.data_type() == kBfloat16) return io::FromBfloat16(tensor);
  return tensor;
}

}  // namespace doppio::onnx
