#include "doppio/workspace/onnx/model_file.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "doppio/core/sys/file.h"
#include "doppio/workspace/onnx/functions.h"

namespace doppio::onnx {
namespace {

constexpr char kNotAModel[] = "this is not an ONNX model, or it is cut short";

// Copies a model's wire format without the raw_data of its large initializers.
// Protobuf would copy each into a string, on one thread.
class Skeleton {
 public:
  explicit Skeleton(const InputFile& file) : file_(file) {}

  // The path from a model to those bytes. Each is a field's number.
  static constexpr uint64_t kPath[] = {file::Model::kGraphFieldNumber,
                                       file::Graph::kInitializerFieldNumber,
                                       file::Tensor::kRawDataFieldNumber};

  // Of the message in [at, end), which is at this depth of the path.
  std::string Of(int64_t at, int64_t end, int depth) {
    constexpr int64_t kLarge = 4096;
    std::string kept;
    while (at < end) {
      const int64_t start = at;
      const uint64_t tag = Varint(at, end);
      const int64_t after_tag = at;
      const std::optional<int64_t> length = Length(tag, at, end);
      // Only Protobuf knows where a group ends.
      const int64_t next = length ? at + *length : end;
      const bool is_on_path = tag == (kPath[depth] << 3 | 2);
      if (is_on_path && depth == 1) ++initializer_;
      if (is_on_path && depth == 2) {
        places[initializer_] = {at, *length};
      } else if (is_on_path && (depth == 0 || *length >= kLarge)) {
        Append(start, after_tag, kept);
        const std::string inner = Of(at, next, depth + 1);
        uint8_t size[10];
        kept.append(
            size, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                      inner.size(), size));
        kept += inner;
      } else {
        Append(start, next, kept);
      }
      at = next;
    }
    return kept;
  }

  std::map<int, TensorReader::Place> places;  // By initializer.

 private:
  // The bytes from `at` on, of which there is at least one.
  std::string_view From(int64_t at) {
    constexpr int64_t kWindow = 8 << 10;
    if (at < window_start_ || at >= window_start_ + std::ssize(window_)) {
      window_.resize(std::min(kWindow, file_.size() - at));
      file_.Read({window_start_ = at, std::ssize(window_), window_.data()});
    }
    return std::string_view(window_).substr(at - window_start_);
  }

  void Append(int64_t at, int64_t end, std::string& to) {
    while (at < end) {
      const std::string_view part = From(at).substr(0, end - at);
      to += part;
      at += std::ssize(part);
    }
  }

  uint64_t Varint(int64_t& at, int64_t end) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && at < end; shift += 7) {
      const auto byte = static_cast<uint8_t>(From(at++)[0]);
      value |= uint64_t{byte & 127U} << shift;
      if (byte < 128) return value;
    }
    Fail(kNotAModel);
  }

  // Of what is left of a field after its tag, and after what this reads.
  std::optional<int64_t> Length(uint64_t tag, int64_t& at, int64_t end) {
    uint64_t length = 0;
    switch (tag & 7) {  // clang-format off
      case 0: Varint(at, end); break;
      case 1: length = 8; break;
      case 2: length = Varint(at, end); break;
      case 5: length = 4; break;
      default: return std::nullopt;
    }  // clang-format on
    DOPPIO_ENFORCE(length <= static_cast<uint64_t>(end - at), kNotAModel);
    return length;
  }

  const InputFile& file_;
  std::string window_;
  int64_t window_start_ = 0;
  int initializer_ = -1;
};

bool ParseInto(file::Model& model, std::string_view bytes) {
  if (bytes.size() > INT_MAX) return false;
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t*>(bytes.data()),
      static_cast<int>(bytes.size()));
  // A subgraph is three messages deep, and the last one holds a few more.
  stream.SetRecursionLimit(3 * Functions::kDeepest + 16);
  return model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace

void ParseModel(std::string_view bytes, file::Model& model) {
  if (ParseInto(model, bytes) && model.has_graph()) return;
  // If Protobuf stopped at its limit, the part that it read is too deep too.
  const Functions checked(model);
  Fail(kNotAModel);
}

TensorReader ReadModel(const std::string& path, file::Model& model) {
  auto file = std::make_unique<InputFile>(path, INT_MAX);
  Skeleton skeleton(*file);
  const std::string bytes = skeleton.Of(0, file->size(), 0);
  file->EnforceUnchanged();
  ParseModel(bytes, model);
  TensorReader::Places places;
  for (const auto& [index, place] : skeleton.places) {
    const file::Tensor& tensor = model.graph().initializer(index);
    if (!tensor.has_raw_data()) places[&tensor] = place;
  }
  return {std::filesystem::path(path).parent_path() / ".", std::move(file),
          std::move(places)};
}

}  // namespace doppio::onnx
