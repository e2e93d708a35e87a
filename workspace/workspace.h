#ifndef DOPPIO_WORKSPACE_WORKSPACE_H_
#define DOPPIO_WORKSPACE_WORKSPACE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/core/export.h"
#include "doppio/core/tensor.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/net_options.h"

namespace doppio {

class NetDef;
class OperatorDef;
namespace executor {
class CompiledNet;
class ConstantCache;
class RegionCall;
class Session;
}  // namespace executor

// Blobs by name. Const methods are safe from several threads while nobody
// changes it. A blob's address stays the same for as long as the workspace.
class DOPPIO_EXPORT Workspace {
 public:
  explicit Workspace(const Registry& registry = DefaultRegistry());
  // A child reads its parent's blobs and keeps its own writes, so that many
  // threads can serve one copy of the weights. The parent must outlive it.
  explicit Workspace(const Workspace* parent);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Copies into the blob's buffer, which allocates only if that is too small.
  void Feed(std::string_view name, const Tensor& tensor);
  // Takes the tensor over. One that borrows goes on doing so, also when a net
  // writes a result of the same type and shape to it.
  void Feed(std::string_view name, Tensor&& tensor);
  // Feeds weights, which nets may pack or fold. They may still be fed anew.
  void FeedParameter(std::string_view name, Tensor tensor);

  // These throw if there is no such tensor. Fetch gives a copy on the host, and
  // Get the tensor itself, wherever it is, until the blob next changes. A
  // weight that nets hold only in packed form is unpacked, and after Get both
  // forms stay.
  Tensor Fetch(std::string_view name) const;
  const Tensor& Get(std::string_view name) const;

  bool Has(std::string_view name) const { return FindBlob(name) != nullptr; }
  // Sorted, with the parent's.
  std::vector<std::string> Names() const;

  // Null unless it holds something, here or in a parent.
  const Blob* FindBlob(std::string_view name) const;
  // The same, but throws.
  const Blob& GetBlob(std::string_view name) const;
  // This workspace's own, which is made if need be.
  Blob& MutableBlob(std::string_view name);

  // Starts the random numbers afresh. A new workspace has the seed 0.
  void Seed(int64_t seed);

  // Runs once. To run again and again, make a Net.
  void Run(const OperatorDef& def, const NetOptions& options = {});
  void Run(const NetDef& def, const NetOptions& options = {});

  const Registry& registry() const { return *registry_; }

 private:
  friend class executor::CompiledNet;
  friend class executor::RegionCall;
  friend class executor::Session;

  // Changes whenever a name may have come to mean another blob.
  uint64_t generation() const {
    return generation_ + (parent_ ? parent_->generation() : 0);
  }
  // Why there is no such blob, for an error.
  std::string Absence(std::string_view name,
                      std::vector<std::string> more_names = {}) const;

  const Registry* registry_;
  const Workspace* parent_ = nullptr;
  std::map<std::string, Blob, std::less<>> blobs_;
  // In the workspace of a region: the outer blobs that its ports stand for.
  std::map<std::string, Blob*, std::less<>> links_;
  // Names that a net wrote and did not keep.
  std::set<std::string, std::less<>> not_kept_;
  uint64_t generation_ = 1;
  std::shared_ptr<executor::ConstantCache> constants_;  // The parent's, if any.
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_WORKSPACE_H_
