// A .safetensors file is 8 bytes that give the length of a JSON header, the
// header, and the tensors' elements with no gaps.

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::io {
namespace {

using nlohmann::json;

constexpr int64_t kLargestHeader = 100'000'000;  // As in the format's own code.
constexpr char kMetadata[] = "__metadata__";
// In the metadata, if the data has another order than the tensors: their names
// as a JSON list.
constexpr char kOrder[] = "doppio.order";

struct NamedType {
  std::string_view name;
  DType dtype;
};
constexpr NamedType kTypes[] = {
    {"F64", DType::kFloat64},   {"F32", DType::kFloat32},
    {"F16", DType::kFloat16},   {"BF16", DType::kBFloat16},
    {"I64", DType::kInt64},     {"I32", DType::kInt32},
    {"I16", DType::kInt16},     {"I8", DType::kInt8},
    {"U64", DType::kUInt64},    {"U32", DType::kUInt32},
    {"U16", DType::kUInt16},    {"U8", DType::kUInt8},
    {"C64", DType::kComplex64}, {"BOOL", DType::kBool}};

struct Entry {
  std::string name;
  const NamedType* type;
  Shape shape;
  int64_t begin, end;
};

std::vector<int64_t> Counts(const json& fields, const char* key) {
  const auto list = fields.find(key);
  DOPPIO_ENFORCE(list != fields.end() && list->is_array(),
                 "it has no list \"{}\"", key);
  std::vector<int64_t> counts;
  for (const json& item : *list) {
    DOPPIO_ENFORCE(item.is_number_unsigned() && item.get<int64_t>() >= 0,
                   "\"{}\" must hold whole numbers from 0 to 2^63 - 1", key);
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

Entry ParseEntry(const std::string& name, const json& fields) {
  const auto dtype = fields.find("dtype");
  DOPPIO_ENFORCE(dtype != fields.end() && dtype->is_string(),
                 "it has no \"dtype\"");
  const auto& type_name = dtype->get_ref<const std::string&>();
  const NamedType* type =
      std::ranges::find(kTypes, type_name, &NamedType::name);
  DOPPIO_ENFORCE(type != std::end(kTypes), "the type {} is not supported",
                 type_name);
  const Shape shape(Counts(fields, "shape"));
  const std::vector<int64_t> offsets = Counts(fields, "data_offsets");
  DOPPIO_ENFORCE(offsets.size() == 2, "\"data_offsets\" must be two numbers");
  const int64_t bytes = CheckedMul(shape.size(), SizeOf(type->dtype));
  DOPPIO_ENFORCE(offsets[1] - offsets[0] == bytes,
                 "{} {} takes {} bytes, but its offsets are {} and {}",
                 type_name, shape, bytes, offsets[0], offsets[1]);
  return {name, type, shape, offsets[0], offsets[1]};
}

// In the order of their data, which they fill exactly.
std::vector<Entry> ParseHeader(const json& header, int64_t data_bytes) {
  DOPPIO_ENFORCE(header.is_object(), "the header is not a JSON object");
  std::vector<Entry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == kMetadata) continue;
    entries.push_back(InContext(fmt::format("tensor \"{}\"", item.key()), [&] {
      return ParseEntry(item.key(), item.value());
    }));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) {
    return std::tie(e.begin, e.end, e.name);
  });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    DOPPIO_ENFORCE(entry.begin == end,
                   "tensor \"{}\" begins at byte {}, but those before it end "
                   "at {}",
                   entry.name, entry.begin, end);
    end = entry.end;
  }
  DOPPIO_ENFORCE(end == data_bytes,
                 "the header promises {} bytes of data, but there are {}", end,
                 data_bytes);
  return entries;
}

// Other programs may have changed the tensors and kept the metadata, so this
// takes what it can. Tensors that the list lacks come last.
void RestoreOrder(const json& header, NamedTensors& tensors) {
  const auto metadata = header.find(kMetadata);
  if (metadata == header.end()) return;
  const auto order = metadata->find(kOrder);
  if (order == metadata->end() || !order->is_string()) return;
  std::map<std::string, size_t> places;
  for (const json& name : json::parse(order->get_ref<const std::string&>(),
                                      nullptr, /*allow_exceptions=*/false)) {
    if (name.is_string())
      places.emplace(name.get<std::string>(), places.size());
  }
  for (const auto& [name, tensor] : tensors)
    places.emplace(name, places.size());
  std::ranges::sort(tensors, {},
                    [&](const auto& named) { return places[named.first]; });
}

NamedTensors ReadAll(const std::function<void(void* to, int64_t bytes)>& read,
                     int64_t file_size) {
  uint64_t claimed = 0;
  read(&claimed, sizeof(claimed));
  const int64_t rest = file_size - 8;
  DOPPIO_ENFORCE(
      std::cmp_less_equal(claimed, std::min(rest, kLargestHeader)),
      "this is not a safetensors file: it has {} bytes and claims a header "
      "of {}",
      file_size, claimed);
  std::string text(claimed, '\0');
  read(text.data(), std::ssize(text));
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  NamedTensors tensors;
  for (const Entry& entry : ParseHeader(header, rest - std::ssize(text))) {
    tensors.emplace_back(
        entry.name,
        DecodeElements({entry.type->dtype}, entry.shape,
                       [&](void* to) { read(to, entry.end - entry.begin); }));
  }
  RestoreOrder(header, tensors);
  return tensors;
}

}  // namespace

NamedTensors ReadSafetensors(const std::string& path, int64_t file_size) {
  std::ifstream file(path, std::ios::binary);
  DOPPIO_ENFORCE(file, ErrorCode::kFile, "cannot read the file: {}",
                 std::strerror(errno));
  const auto read = [&](void* to, int64_t bytes) {
    DOPPIO_ENFORCE(file.read(static_cast<char*>(to), bytes),
                   "the file is cut short");
  };
  return ReadAll(read, file_size);
}

NamedTensors ParseSafetensors(std::string_view bytes) {
  const auto read = [&](void* to, int64_t count) {
    DOPPIO_ENFORCE(count <= std::ssize(bytes), "the file is cut short");
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), count));
  };
  return ReadAll(read, std::ssize(bytes));
}

void WriteSafetensors(const std::string& temporary,
                      const NamedTensors& tensors) {
  // The format allows no gaps, so only with the widest elements first is every
  // tensor aligned, as readers that map the file need.
  std::vector<const NamedTensors::value_type*> in_order;
  for (const auto& named : tensors) in_order.push_back(&named);
  std::ranges::sort(in_order, {}, [](const auto* named) {
    return std::pair(-SizeOf(named->second.dtype()), named);
  });
  json header = json::object();
  int64_t end = 0;
  for (const auto* named : in_order) {
    const auto& [name, tensor] = *named;
    const NamedType* type =
        std::ranges::find(kTypes, tensor.dtype(), &NamedType::dtype);
    DOPPIO_ENFORCE(type != std::end(kTypes),
                   "\"{}\" is {}, which safetensors lacks; use .npz", name,
                   tensor.dtype());
    DOPPIO_ENFORCE(name != kMetadata && !header.contains(name),
                   "the name \"{}\" is taken", name);
    json& entry = header[name];
    entry["dtype"] = type->name;
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    entry["data_offsets"] = std::vector{end, end + tensor.bytes()};
    end += tensor.bytes();
  }
  std::string text;
  try {
    // Pointers into `tensors` ascend unless the sort has moved one.
    if (!std::ranges::is_sorted(in_order)) {
      json names = json::array();
      for (const auto& [name, tensor] : tensors) names.push_back(name);
      header[kMetadata][kOrder] = names.dump();
    }
    text = header.dump();
  } catch (const json::exception&) {
    Fail("the tensors' names must be UTF-8");
  }
  const int64_t length = RoundUp(std::ssize(text), 8);
  text.resize(length, ' ');
  std::ofstream file(temporary, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << text;
  for (const auto* named : in_order) file << NpyElements(named->second);
  file.close();
  DOPPIO_ENFORCE(file, ErrorCode::kFile, "cannot write the file: {}",
                 std::strerror(errno));
}

}  // namespace doppio::io
