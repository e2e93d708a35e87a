#include "doppio/workspace/workspace.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/executor/constants.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

const Blob& TensorBlob(const Workspace& workspace, std::string_view name) {
  const Blob& blob = workspace.GetBlob(name);
  DOPPIO_ENFORCE(blob.is_tensor(), "the blob \"{}\" holds no tensor", name);
  return blob;
}

}  // namespace

Workspace::Workspace(const Registry& registry)
    : registry_(&registry),
      constants_(std::make_shared<executor::ConstantCache>()) {}

Workspace::Workspace(const Workspace* parent)
    : registry_(parent->registry_),
      parent_(parent),
      constants_(parent->constants_) {}

void Workspace::Feed(std::string_view name, const Tensor& tensor) {
  MutableBlob(name).mutable_tensor() = tensor;
}

void Workspace::Feed(std::string_view name, Tensor&& tensor) {
  MutableBlob(name).mutable_tensor() = std::move(tensor);
}

void Workspace::FeedParameter(std::string_view name, Tensor tensor) {
  Blob& blob = MutableBlob(name);
  blob.SetDroppable(std::move(tensor));
  blob.set_is_parameter(true);
}

Tensor Workspace::Fetch(std::string_view name) const {
  return Blob::Loan(TensorBlob(*this, name)).tensor().To(HostMemory());
}

const Tensor& Workspace::Get(std::string_view name) const {
  return TensorBlob(*this, name).tensor();
}

const Blob& Workspace::GetBlob(std::string_view name) const {
  const Blob* blob = FindBlob(name);
  DOPPIO_ENFORCE(blob, ErrorCode::kNotFound, "{}", Absence(name));
  return *blob;
}

std::vector<std::string> Workspace::Names() const {
  std::set<std::string> names;
  for (const Workspace* scope = this; scope; scope = scope->parent_) {
    for (const auto& [name, blob] : scope->blobs_) {
      if (FindBlob(name)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

const Blob* Workspace::FindBlob(std::string_view name) const {
  if (const auto link = links_.find(name); link != links_.end())
    return link->second && !link->second->empty() ? link->second : nullptr;
  const auto found = blobs_.find(name);
  if (found != blobs_.end() && !found->second.empty()) return &found->second;
  return parent_ && !not_kept_.contains(name) ? parent_->FindBlob(name)
                                              : nullptr;
}

Blob& Workspace::MutableBlob(std::string_view name) {
  if (const auto link = links_.find(name); link != links_.end())
    return *link->second;
  auto found = blobs_.find(name);
  if (found == blobs_.end())
    found = blobs_.try_emplace(std::string(name)).first;
  if (found->second.empty()) ++generation_;
  return found->second;
}

void Workspace::Seed(int64_t seed) {
  Feed(kRandomStateBlob, Tensor::Of<int64_t>({2}, {seed, 0}));
}

void Workspace::Run(const OperatorDef& def, const NetOptions& options) {
  Run(MakeNet({def}), options);
}

void Workspace::Run(const NetDef& def, const NetOptions& options) {
  Net(*this, def, options).Run();
}

std::string Workspace::Absence(std::string_view name,
                               std::vector<std::string> more_names) const {
  if (not_kept_.contains(name)) {
    return fmt::format(
        "the blob \"{}\" was not kept; name it among the net's outputs", name);
  }
  for (std::string& known : Names()) more_names.push_back(std::move(known));
  std::erase(more_names, name);
  return fmt::format("there is no blob \"{}\"{}", name,
                     Suggestion(name, more_names));
}

}  // namespace doppio
