#ifndef DOPPIO_WORKSPACE_TRAIN_BATCHES_H_
#define DOPPIO_WORKSPACE_TRAIN_BATCHES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/io/tensor_files.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Blobs with the same number of rows, which are cut into batches.
struct Dataset {
  bool empty() const { return files.empty() && tensors.empty(); }

  // A .npy is mapped rather than loaded, so it may be larger than memory. A
  // table may supply several blobs: see docs/tables.md.
  std::vector<TensorFile> files = {};
  NamedTensors tensors = {};  // On the host.
};

// Cuts tensors into batches along their first axis. Batch n depends on nothing
// but n, so a resumed run sees what an unbroken one would. It is for one thread
// at a time.
class DOPPIO_EXPORT Batches {
 public:
  // With a seed, each epoch has an order of its own. Its last batch may be
  // short.
  Batches(NamedTensors data, int64_t batch_size, std::optional<int64_t> seed);
  // A .npy file is mapped rather than loaded, so it may be larger than memory.
  // It must not change while the batches exist. `more` joins the files' data.
  static Batches Open(const std::vector<TensorFile>& files, int64_t batch_size,
                      std::optional<int64_t> seed, NamedTensors more = {});

  // Feeds batch n, counted through the epochs, and returns its number of rows.
  int64_t Feed(int64_t n, Workspace& workspace);
  // Feeds this process's share of it, for a Trainer with `sharded` blobs, and
  // returns the same number. Outside an MPI job the share is the whole. The
  // first call includes EnforceSameOnAllRanks.
  int64_t FeedShard(int64_t n, Workspace& workspace);
  // All ranks make this call together. Unless their rows, batch sizes and seeds
  // agree, each throws: they would wait for each other in different steps.
  void EnforceSameOnAllRanks();

  // Takes that fraction of the rows away, and returns them as batches in a
  // fixed order. The seed alone decides which they are.
  Batches Split(double fraction, int64_t seed);

  // Feeds these rows of the data as it was given, which must exist.
  void FeedRows(std::span<const int64_t> rows, Workspace& workspace) const;
  // Stops the pages that have been read from mapped files from counting as the
  // process's memory.
  void ReleasePages() const;

  // The type and a checksum of each blob, to tell whether the data has changed.
  // Of more than 256 MiB, it covers evenly spaced rows of that size in all.
  std::map<std::string, std::string> Fingerprints() const;

  std::vector<std::string> names() const;
  int64_t rows() const { return rows_; }
  int64_t per_epoch() const { return CeilDiv(rows(), batch_size_); }

 private:
  struct Source;

  Batches(int64_t batch_size, std::optional<int64_t> seed);
  void Add(Source source);
  void EnforceHasData() const;
  // The rows of batch n.
  std::span<const int64_t> Choose(int64_t n);
  // Makes `order_` that many of its rows, from this one on.
  void ListRows(int64_t first, int64_t count);

  std::vector<std::shared_ptr<const Source>> sources_;
  int64_t rows_ = 0, batch_size_;
  std::vector<int64_t> subset_;  // After a split, the rows that it has.
  std::optional<int64_t> seed_;
  int64_t epoch_ = -1;  // Which `order_` is for.
  std::vector<int64_t> order_;
  bool ranks_agree_ = false;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_TRAIN_BATCHES_H_
