#include "doppio/workspace/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "doppio/core/error.h"
#include "doppio/core/internal/stored_type.h"
#include "doppio/core/sys/page_heap.h"

namespace doppio::onnx {
namespace {

// By ONNX's number.
constexpr std::string_view kElementTypes[] = {
    "undefined",      "float32",    "uint8",
    "int8",           "uint16",     "int16",
    "int32",          "int64",      "string",
    "bool",           "float16",    "float64",
    "uint32",         "uint64",     "complex64",
    "complex128",     "bfloat16",   "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",          "int4",       "float4e2m1",
    "float8e8m0",     "uint2",      "int2"};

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
Tensor FromList(const List& list, DType type, const Shape& shape) {
  DOPPIO_ENFORCE(list.size() == shape.size(),
                 "its shape is {}, but it holds {} values", shape, list.size());
  return DecodeElements({type}, shape, [&](void* stored) {
    char* to = static_cast<char*>(stored);
    for (const auto& value : list) {
      std::memcpy(to, &value, std::min<size_t>(sizeof(value), SizeOf(type)));
      to += SizeOf(type);
    }
  });
}

Tensor FromLists(const file::Tensor& proto, DType type, const Shape& shape) {
  switch (type) {  // clang-format off
    case DType::kFloat32: return FromList(proto.float_data(), type, shape);
    case DType::kFloat64: return FromList(proto.double_data(), type, shape);
    case DType::kInt64: return FromList(proto.int64_data(), type, shape);
    case DType::kUInt32:
    case DType::kUInt64: return FromList(proto.uint64_data(), type, shape);
    default: return FromList(proto.int32_data(), type, shape);
  }  // clang-format on
}

TensorType StoredTypeOf(const file::Tensor& proto) {
  const DType dtype = ElementType(proto.data_type());
  return {dtype, Shape(std::vector<int64_t>(proto.dims().begin(),
                                            proto.dims().end()))};
}

void EnforceLength(const TensorType& type, int64_t length) {
  const int64_t bytes = CheckedMul(type.shape.size(), SizeOf(type.dtype));
  DOPPIO_ENFORCE(length == bytes,
                 "its shape {} takes {} bytes, but it holds {}", type.shape,
                 bytes, length);
}

}  // namespace

std::vector<int64_t> DeclaredExtents(const file::ValueInfo::TensorType& type) {
  std::vector<int64_t> extents;
  for (const auto& dim : type.shape().dim())
    extents.push_back(
        dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
  return extents;
}

DType ElementType(int64_t number) {
  DOPPIO_ENFORCE(number >= 0 && number < std::ssize(kElementTypes), kLack,
                 "the element type {} is not supported", number);
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (Name(dtype) == kElementTypes[number] && !IsComplex(dtype)) return dtype;
  }
  Fail(kLack, "the type {} is not supported", kElementTypes[number]);
}

int ElementTypeNumber(DType dtype) {
  return static_cast<int>(std::ranges::find(kElementTypes, Name(dtype)) -
                          std::begin(kElementTypes));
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

std::optional<TensorReader::Source> TensorReader::Locate(
    const file::Tensor& proto, const TensorType& type) {
  if (proto.data_location() != 1) {
    const auto place = places_.find(&proto);
    if (place == places_.end()) return std::nullopt;
    EnforceLength(type, place->second.bytes);
    return Source{"", place->second.offset};
  }
  const int64_t bytes = CheckedMul(type.shape.size(), SizeOf(type.dtype));
  std::string location;
  int64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ParseCount("offset", entry.value());
    if (entry.key() == "length")
      EnforceLength(type, ParseCount("length", entry.value()));
  }
  const std::string path = Resolve(location);
  const int64_t size = FileSize(path);
  DOPPIO_ENFORCE(bytes <= size - offset,
                 "it claims {} bytes from {} on, but {} has {}", bytes, offset,
                 location, size);
  // Or a small file could be read over and over, until memory is full.
  DOPPIO_ENFORCE(bytes_read_[path] + bytes <= size,
                 "the tensors in {} claim more than its {} bytes", location,
                 size);
  bytes_read_[path] += bytes;
  return Source{path, offset};
}

void TensorReader::ReadFrom(const std::string& path,
                            std::span<const InputFile::Piece> pieces,
                            int threads) const {
  const auto read = [&](const InputFile& file) {
    file.Read(pieces, threads);
    file.EnforceUnchanged();
  };
  if (path.empty()) return read(*model_);
  InContext(path, [&] { read(InputFile(path)); });
}

void TensorReader::Preload(const file::Graph& graph, int threads) {
  const WeightMemoryScope scope;
  std::map<std::string, std::vector<InputFile::Piece>> pieces;  // By path.
  for (const file::Tensor& proto : graph.initializer()) {
    TensorType type;
    std::optional<Source> source;
    try {
      type = StoredTypeOf(proto);
      if (type.dtype != DType::kBool) source = Locate(proto, type);
    } catch (const Error&) {
      continue;  // Read throws the same, among the model's other mistakes.
    }
    if (!source) continue;
    Tensor& tensor = preloaded_[&proto] = Tensor(type.dtype, type.shape);
    pieces[source->path].push_back(
        {source->offset, tensor.bytes(), tensor.raw()});
  }
  for (const auto& [path, list] : pieces) ReadFrom(path, list, threads);
}

const Tensor& TensorReader::Peek(const file::Tensor& proto) {
  const auto ready = preloaded_.find(&proto);
  if (ready != preloaded_.end()) return ready->second;
  return preloaded_.emplace(&proto, Read(proto)).first->second;
}

Tensor TensorReader::Read(const file::Tensor& proto) {
  if (const auto ready = preloaded_.extract(&proto))
    return std::move(ready.mapped());
  const TensorType type = StoredTypeOf(proto);
  if (const std::optional<Source> source = Locate(proto, type)) {
    return DecodeElements({type.dtype}, type.shape, [&](void* to) {
      ReadFrom(source->path, {{{source->offset, type.bytes(), to}}}, 1);
    });
  }
  if (!proto.has_raw_data()) return FromLists(proto, type.dtype, type.shape);
  EnforceLength(type, std::ssize(proto.raw_data()));
  return DecodeElements({type.dtype}, type.shape, [&](void* to) {
    std::ranges::copy(proto.raw_data(), static_cast<char*>(to));
  });
}

}  // namespace doppio::onnx
