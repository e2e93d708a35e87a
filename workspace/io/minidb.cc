// A record is the lengths of a key and of a value, as 32-bit integers, and then
// both. The value is a BlobProto. A tensor may lie in several records, in any
// order, whose keys are its name, "#%" and a number.

#include "doppio/workspace/io/minidb.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/quiet.h"
#include "doppio/proto/tensor_proto.h"

namespace doppio::io {
namespace {

constexpr char kChunkMark[] = "#%";
constexpr char kTensorType[] = "Tensor";
constexpr char kMutexType[] = "std::unique_ptr<std::mutex>";
// At 16 bytes an element this keeps a record below protobuf's 2 GiB.
constexpr int64_t kLargestChunk = 100'000'000;

using Lengths = std::array<int32_t, 2>;

// A blob's records. Room for the whole is made only when they prove to fill it.
class Pieces {
 public:
  void Add(BlobProto& blob) {
    if (blob.type() == kMutexType) {
      ++mutexes_;
      return;
    }
    DOPPIO_ENFORCE(blob.type() == kTensorType,
                   "it is a \"{}\", and only tensors and mutexes are read",
                   blob.type());
    TensorProto& proto = *blob.mutable_tensor();
    const Shape shape(
        std::vector<int64_t>(proto.dims().begin(), proto.dims().end()));
    const int64_t begin = proto.segment().begin(),
                  end = proto.has_segment() ? proto.segment().end()
                                            : shape.size();
    DOPPIO_ENFORCE(0 <= begin && begin <= end && end <= shape.size(),
                   "a tensor {} has no elements from {} to {}", shape, begin,
                   end);
    proto.clear_segment();
    proto.clear_dims();
    proto.add_dims(end - begin);
    Tensor chunk = FromProto(proto);
    const TensorType type = {chunk.dtype(), shape};
    DOPPIO_ENFORCE(chunks_.empty() || type == type_, "it is both {} and {}",
                   type_.ToString(), type.ToString());
    type_ = type;
    chunks_.emplace(begin, std::move(chunk));
  }

  std::optional<Tensor> Join() {
    DOPPIO_ENFORCE(mutexes_ == 0 || chunks_.empty(),
                   "it is both a tensor and a mutex");
    if (mutexes_ > 0) return std::nullopt;
    int64_t filled = 0;
    for (const auto& [begin, chunk] : chunks_) {
      DOPPIO_ENFORCE(begin >= filled, "element {} is there twice", begin);
      if (begin > filled) break;
      filled += chunk.size();
    }
    DOPPIO_ENFORCE(filled == type_.shape.size(), "element {} of {} is missing",
                   filled, type_.shape);
    Tensor whole(type_.dtype, type_.shape);
    auto* next = static_cast<char*>(whole.raw());
    for (const auto& [begin, chunk] : std::exchange(chunks_, {})) {
      next = std::copy_n(static_cast<const char*>(chunk.raw()), chunk.bytes(),
                         next);
    }
    return whole;
  }

 private:
  TensorType type_;
  std::multimap<int64_t, Tensor> chunks_;  // By their first element.
  int mutexes_ = 0;
};

std::string BlobPlace(const std::string& name) {
  return fmt::format("blob \"{}\"", name);
}

SavedBlobs ReadRecords(std::istream& file, int64_t size,
                       const std::function<bool(const std::string&)>& wanted) {
  const auto read = [&](void* to, int64_t bytes) {
    DOPPIO_ENFORCE(file.read(static_cast<char*>(to), bytes), ErrorCode::kFile,
                   "cannot read: {}", std::strerror(errno));
  };
  std::map<std::string, Pieces> found;
  std::string key, value;
  for (int64_t at = 0; at < size;) {
    constexpr int64_t kHead = sizeof(Lengths);
    Lengths lengths = {};
    if (size - at >= kHead) read(lengths.data(), kHead);
    const int64_t next = at + kHead + lengths[0] + lengths[1];
    DOPPIO_ENFORCE(lengths[0] > 0 && lengths[1] > 0 && next <= size,
                   "this is no minidb, or it is damaged or cut off at byte {}",
                   at);
    at = next;
    key.resize(lengths[0]);
    read(key.data(), lengths[0]);
    const std::string name = key.substr(0, key.find(kChunkMark));
    if (!wanted(name)) {
      file.seekg(at);
      continue;
    }
    value.resize(lengths[1]);
    read(value.data(), lengths[1]);
    InContext(BlobPlace(name), [&] {
      const QuietProtobuf quiet;
      BlobProto blob;
      DOPPIO_ENFORCE(blob.ParseFromString(value), "its record is damaged");
      found[name].Add(blob);
    });
  }
  SavedBlobs blobs;
  for (auto& entry : found) {
    blobs[entry.first] =
        InContext(BlobPlace(entry.first), [&] { return entry.second.Join(); });
  }
  return blobs;
}

void WriteRecord(std::ostream& file, const std::string& key,
                 const BlobProto& blob) {
  const std::string value = blob.SerializeAsString();
  const Lengths lengths = {static_cast<int32_t>(key.size()),
                           static_cast<int32_t>(value.size())};
  file.write(reinterpret_cast<const char*>(lengths.data()), sizeof(lengths));
  file << key << value;
}

void WriteBlob(std::ostream& file, const std::string& name,
               const std::optional<Tensor>& tensor, int64_t chunk_size) {
  DOPPIO_ENFORCE(!name.empty() && name.find(kChunkMark) == std::string::npos,
                 "a minidb cannot hold the name \"{}\"", name);
  BlobProto blob;
  blob.set_name(name);
  blob.set_type(tensor ? kTensorType : kMutexType);
  if (!tensor) return WriteRecord(file, name, blob);
  auto* data = static_cast<char*>(const_cast<void*>(tensor->raw()));
  for (int64_t begin = 0; begin == 0 || begin < tensor->size();
       begin += chunk_size) {
    const int64_t count = std::min(chunk_size, tensor->size() - begin);
    TensorProto& proto = *blob.mutable_tensor() = ToProto(Tensor::Borrow(
        tensor->dtype(), {count}, data + begin * SizeOf(tensor->dtype())));
    proto.mutable_dims()->Assign(tensor->shape().begin(),
                                 tensor->shape().end());
    proto.mutable_segment()->set_begin(begin);
    proto.mutable_segment()->set_end(begin + count);
    WriteRecord(file,
                fmt::format("{}{}{}", name, kChunkMark, begin / chunk_size),
                blob);
  }
}

}  // namespace

SavedBlobs ReadMinidb(const std::string& path,
                      const std::function<bool(const std::string&)>& wanted) {
  const int64_t size = FileSize(path);
  std::ifstream file(path, std::ios::binary);
  return InContext(path, [&] { return ReadRecords(file, size, wanted); });
}

void WriteMinidb(const std::string& path, const SavedBlobs& blobs,
                 int64_t chunk_size) {
  ReplaceFile(path, [&](const std::string& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    for (const auto& [name, tensor] : blobs) {
      WriteBlob(file, name, tensor, std::min(chunk_size, kLargestChunk));
    }
    file.close();
    DOPPIO_ENFORCE(file, ErrorCode::kFile, "cannot write: {}",
                   std::strerror(errno));
  });
}

}  // namespace doppio::io
