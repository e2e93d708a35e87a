#include "doppio/workspace/train/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/random.h"
#include "doppio/workspace/distributed/world.h"
#include "doppio/workspace/io/mapped_npy.h"
#include "doppio/workspace/train/settings.h"
#include "doppio/workspace/train/shard.h"

namespace doppio {
namespace {

void ShuffleRows(std::vector<int64_t>& rows, const Random& random) {
  for (int64_t i = 1; i < std::ssize(rows); ++i)
    std::swap(rows[i], rows[random.Below(i, i + 1)]);
}

}  // namespace

struct Batches::Source {
  std::string name;
  Tensor tensor = {};
  std::unique_ptr<io::MappedNpy> file = {};  // In place of the tensor.

  TensorType type() const { return file ? file->type() : tensor.type(); }

  void ReadRows(std::span<const int64_t> rows, Tensor& batch) const {
    if (file) return file->ReadRows(rows, batch);
    batch.Reset({tensor.dtype(), tensor.shape().With(0, std::ssize(rows))});
    const int64_t row_bytes = tensor.bytes() / tensor.shape()[0];
    char* to = static_cast<char*>(batch.raw());
    for (const int64_t row : rows) {
      to = std::copy_n(static_cast<const char*>(tensor.raw()) + row * row_bytes,
                       row_bytes, to);
    }
  }
};

Batches::Batches(int64_t batch_size, std::optional<int64_t> seed)
    : batch_size_(batch_size), seed_(seed) {
  DOPPIO_ENFORCE(batch_size > 0, "a batch must have at least 1 row, got {}",
                 batch_size);
}

Batches::Batches(NamedTensors data, int64_t batch_size,
                 std::optional<int64_t> seed)
    : Batches(batch_size, seed) {
  for (auto& [name, tensor] : data) Add({name, std::move(tensor)});
  EnforceHasData();
}

Batches Batches::Open(const std::vector<TensorFile>& files, int64_t batch_size,
                      std::optional<int64_t> seed, NamedTensors more) {
  Batches batches(batch_size, seed);
  for (const TensorFile& file : files) {
    if (IsArchive(file.path)) {
      for (auto& [name, tensor] : ReadTensors(file.path))
        batches.Add({name, std::move(tensor)});
    } else if (auto mapped = io::MappedNpy::Open(file.path)) {
      batches.Add({.name = file.BlobName(), .file = std::move(mapped)});
    } else {
      batches.Add({file.BlobName(), ReadTensor(file.path)});
    }
  }
  for (auto& [name, tensor] : more) batches.Add({name, std::move(tensor)});
  batches.EnforceHasData();
  return batches;
}

void Batches::EnforceHasData() const {
  DOPPIO_ENFORCE(rows_ > 0, "there is no data");
  // The files would be a few bytes, however many rows they claimed. Beside
  // other data such a blob may be a decoder's empty cache.
  DOPPIO_ENFORCE(std::ranges::any_of(sources_,
                                     [](const auto& source) {
                                       return source->type().bytes() > 0;
                                     }),
                 "the data \"{}\" {} has empty rows", sources_[0]->name,
                 sources_[0]->type().shape);
}

void Batches::Add(Source source) {
  const std::string& name = source.name;
  const Shape shape = source.type().shape;
  DOPPIO_ENFORCE(shape.rank() > 0 && shape[0] > 0,
                 "the data \"{}\" {} has no rows", name, shape);
  DOPPIO_ENFORCE(sources_.empty() || shape[0] == rows_,
                 "the data \"{}\" has {} rows, but \"{}\" has {}", name,
                 shape[0], sources_[0]->name, rows_);
  DOPPIO_ENFORCE(std::ranges::count(sources_, name, &Source::name) == 0,
                 "the blob \"{}\" is fed twice", name);
  rows_ = shape[0];
  batch_size_ = std::min(batch_size_, rows_);
  sources_.push_back(std::make_shared<Source>(std::move(source)));
}

std::vector<std::string> Batches::names() const {
  std::vector<std::string> names;
  for (const auto& source : sources_) names.push_back(source->name);
  return names;
}

void Batches::ListRows(int64_t first, int64_t count) {
  if (count > std::ssize(order_))
    EnforceFitsInMemory(count * int64_t{sizeof(int64_t)});
  order_.resize(count);
  std::iota(order_.begin(), order_.end(), first);
  if (subset_.empty()) return;
  for (int64_t& row : order_) row = subset_[row];
}

Batches Batches::Split(double fraction, int64_t seed) {
  const double wanted = std::round(fraction * rows_);
  DOPPIO_ENFORCE(wanted >= 1 && wanted < rows_,
                 "{} of {} rows leaves none on one side", fraction, rows_);
  ListRows(0, rows_);
  // No epoch has this number.
  ShuffleRows(order_, Random(~seed).Fork(-1));
  const std::vector<int64_t> rows = std::exchange(order_, {});
  const auto cut = rows.begin() + static_cast<int64_t>(wanted);
  epoch_ = -1;
  Batches held_out = *this;
  held_out.seed_.reset();
  held_out.subset_.assign(rows.begin(), cut);
  subset_.assign(cut, rows.end());
  for (Batches* part : {this, &held_out}) {
    std::ranges::sort(part->subset_);
    part->rows_ = std::ssize(part->subset_);
  }
  return held_out;
}

void Batches::ReleasePages() const {
  for (const auto& source : sources_) {
    if (source->file) source->file->ReleasePages();
  }
}

std::span<const int64_t> Batches::Choose(int64_t n) {
  DOPPIO_ENFORCE(n >= 0, "there is no batch {}", n);
  const int64_t epoch = n / per_epoch(), first = n % per_epoch() * batch_size_,
                count = std::min(batch_size_, rows_ - first);
  if (!seed_) {
    ListRows(first, count);
    return order_;
  }
  if (epoch != epoch_) {
    ListRows(0, rows_);
    // The complement keeps these apart from the numbers that nets draw.
    ShuffleRows(order_, Random(~*seed_).Fork(epoch));
    epoch_ = epoch;
  }
  return std::span(order_).subspan(first, count);
}

void Batches::FeedRows(std::span<const int64_t> rows,
                       Workspace& workspace) const {
  for (const auto& source : sources_) {
    Blob& blob = workspace.MutableBlob(source->name);
    blob.set_is_parameter(false);
    source->ReadRows(rows, blob.mutable_tensor());
  }
}

int64_t Batches::Feed(int64_t n, Workspace& workspace) {
  const std::span<const int64_t> rows = Choose(n);
  FeedRows(rows, workspace);
  return std::ssize(rows);
}

void Batches::EnforceSameOnAllRanks() {
  distributed::EnforceSameOnAllRanks("the number of rows", rows_);
  distributed::EnforceSameOnAllRanks("the batch size", batch_size_);
  distributed::EnforceSameOnAllRanks("the seed", seed_.value_or(0));
  ranks_agree_ = true;
}

Settings Batches::Fingerprints() const {
  constexpr int64_t kPieceBytes = 1 << 20, kMostBytes = 256 << 20;
  Settings settings;
  for (const auto& source : sources_) {
    const TensorType type = source->type();
    const int64_t all = type.shape[0], bytes = std::max(type.bytes(), all),
                  piece = CeilDiv(kPieceBytes, bytes / all),
                  stride = piece * CeilDiv(bytes, kMostBytes);
    std::string pieces;
    std::vector<int64_t> rows;
    Tensor part;
    for (int64_t first = 0; first < all; first += stride) {
      rows.resize(std::min(piece, all - first));
      std::iota(rows.begin(), rows.end(), first);
      source->ReadRows(rows, part);
      pieces += Fingerprint(part);
    }
    settings[fmt::format("the data \"{}\"", source->name)] =
        type.ToString() + ", " + Fingerprint(pieces);
  }
  return settings;
}

int64_t Batches::FeedShard(int64_t n, Workspace& workspace) {
  if (!ranks_agree_) EnforceSameOnAllRanks();
  const std::span<const int64_t> rows = Choose(n);
  const train::Shard shard = train::FeedShardBlobs(std::ssize(rows), workspace);
  FeedRows(rows.subspan(shard.first, shard.count), workspace);
  return std::ssize(rows);
}

}  // namespace doppio
