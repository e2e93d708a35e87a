#include "doppio/workspace/executor/constants.h"

#include <algorithm>
#include <forward_list>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/log.h"
#include "doppio/core/sys/fork_guard.h"
#include "doppio/workspace/executor/fold_inverse.h"

namespace doppio::executor {
namespace {

void AppendNumber(std::string& key, uint64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void AppendAddress(std::string& key, const void* address) {
  AppendNumber(key, reinterpret_cast<uintptr_t>(address));
}

// Small tensors are told apart by their elements, because each net has its own.
void AppendIdentity(std::string& key, const Blob& blob) {
  constexpr int64_t kSmallBytes = 256;
  const int64_t bytes = blob.type().bytes();
  const bool is_small = bytes <= kSmallBytes && &blob.memory() == &HostMemory();
  key += is_small ? 's' : 'b';
  if (!is_small) {
    AppendAddress(key, &blob);
    AppendNumber(key, blob.version());
  } else if (bytes > 0) {
    key.append(static_cast<const char*>(blob.tensor().raw()), bytes);
  }
}

// While it lives, the inference reads a value's elements through a loan, so
// that their blob may still drop them afterwards.
class LentValue {
 public:
  LentValue(Inference& inference, Value value)
      : inference_(inference),
        value_(value),
        blob_(*inference[value].blob),
        loan_(blob_) {
    const Tensor& tensor = loan_.tensor();
    view_.mutable_tensor() =
        Tensor::Borrow(tensor.dtype(), tensor.shape(),
                       const_cast<void*>(tensor.raw()), tensor.memory());
    inference.SetFolded(value, &view_);
  }
  ~LentValue() { inference_.SetFolded(value_, &blob_); }
  LentValue(const LentValue&) = delete;
  LentValue& operator=(const LentValue&) = delete;

 private:
  Inference& inference_;
  Value value_;
  const Blob& blob_;
  Blob::Loan loan_;
  Blob view_;
};

}  // namespace

// Finds each node's entry, then goes backwards to see which must be computed.
// So a net that finds the end of a chain does not compute its middle.
class ConstantCache::Folding {
 public:
  Folding(ConstantCache& cache, const ShapeProgram& program,
          const std::vector<const PreparedOperator*>& prepared,
          Inference& inference)
      : cache_(cache),
        program_(program),
        prepared_(prepared),
        inference_(inference),
        graph_(inference.graph()),
        output_of_(graph_.num_values(), -1) {}

  Lease Run(const ConstantPart& part, const std::vector<bool>& folded) {
    for (size_t n = 0; n < folded.size(); ++n) Visit(*part.nodes[n], folded[n]);
    for (const Value value : part.exposed) {
      if (Output* output = OutputOf(value)) output->is_kept = true;
    }
    for (auto job = jobs_.rbegin(); job != jobs_.rend(); ++job) Choose(*job);
    Lease lease;
    for (Job& job : jobs_) {
      if (job.is_computed) Compute(job);
      lease.held.push_back(std::move(job.entry));
    }
    for (const Output& output : outputs_) {
      if (!output.is_kept) continue;
      lease.held.push_back(output.blob);
      lease.bytes += output.blob->type().bytes();
    }
    for (const Node* node : part.nodes) {
      for (const Value value : node->outputs) {
        if (const Output* output = OutputOf(value))
          inference_.SetFolded(value, output->blob.get());
      }
    }
    return lease;
  }

 private:
  struct Job {
    const Node* node;
    std::shared_ptr<Entry> entry;
    int first_output;
    bool is_computed = false;
  };
  struct Output {
    bool is_needed() const { return is_kept || num_reads > 0; }

    const Entry* entry;
    int port;
    bool is_kept = false;
    int num_reads = 0;  // By jobs that are still to be computed.
    std::shared_ptr<const Blob> blob = nullptr;
  };

  // Null unless this computes the value's elements.
  Output* OutputOf(Value value) {
    return value && output_of_[value.id] >= 0 ? &outputs_[output_of_[value.id]]
                                              : nullptr;
  }

  std::string KeyOf(const Node& node) {
    const ParsedOperator& op = program_.parsed(node);
    std::string key;
    AppendAddress(key, op.kind);
    AppendNumber(key, op.hash);
    AppendAddress(key, op.device);
    AppendNumber(key, inference_.threads());
    for (const uint8_t wanted : op.wanted) key += wanted ? '+' : '-';
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      key += input ? 'i' : 'n';
      if (!input) continue;
      const ValueInfo& info = inference_[input];
      AppendNumber(key, SetOf(info.type->dtype));
      AppendNumber(key, info.type->shape.rank());
      for (const int64_t extent : info.type->shape) AppendNumber(key, extent);
      if (!op.Reads(i)) continue;
      inference_.Assume(input);
      if (const Output* output = OutputOf(input)) {
        key += 'e';
        AppendNumber(key, output->entry->serial);
        AppendNumber(key, output->port);
      } else {
        AppendIdentity(key, *info.blob);
      }
    }
    return key;
  }

  void Visit(const Node& node, bool folded) {
    const PreparedOperator& prepared = *prepared_[node.id];
    if (folded) {
      jobs_.push_back({&node, cache_.Find(KeyOf(node), program_.parsed(node)),
                       static_cast<int>(outputs_.size())});
    }
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Value value = node.outputs[i];
      const int viewed = prepared.outputs[i].pattern.view_of;
      if (folded && prepared.outputs[i].is_written())
        output_of_[value.id] = static_cast<int>(outputs_.size());
      if (folded) outputs_.push_back({jobs_.back().entry.get(), i});
      if (value && viewed >= 0)
        output_of_[value.id] = output_of_[node.inputs[viewed].id];
    }
    // A view that varies is made again in each plan, from what it views.
    const bool stays =
        prepared.needs_run || std::ranges::any_of(node.outputs, [&](Value v) {
          return v && inference_[v].varies;
        });
    for (size_t i = 0; i < node.inputs.size() && !folded && stays; ++i) {
      if (Output* output = OutputOf(node.inputs[i]))
        output->is_kept |= node.Reads(i);
    }
  }

  template <class Visitor>
  void ForFoldedInputs(const Node& node, const Visitor& visit) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Output* const output = OutputOf(node.inputs[i]);
      if (output && node.Reads(i)) visit(node.inputs[i], *output);
    }
  }

  // Returns whether the cache has all of them that are needed.
  bool FindOutputs(const Job& job) {
    bool has_all = true;
    for (size_t i = 0; i < job.node->outputs.size(); ++i) {
      Output& output = outputs_[job.first_output + i];
      if (!output.is_needed()) continue;
      output.blob = job.entry->outputs[i].lock();
      has_all &= output.blob != nullptr;
    }
    return has_all;
  }

  void Choose(Job& job) {
    job.is_computed = !FindOutputs(job);
    if (job.is_computed)
      ForFoldedInputs(*job.node,
                      [](Value, Output& input) { ++input.num_reads; });
  }

  std::vector<Tensor> ResultsOf(const Node& node) {
    const ParsedOperator& op = program_.parsed(node);
    // Prepared operators are found by the blobs whose values they have read.
    const auto decides_shapes = [&](Value value) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == value && op.NeedsValue(i)) return true;
      }
      return false;
    };
    std::forward_list<LentValue> lent;  // The last comes first.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] && op.Reads(i) && !decides_shapes(node.inputs[i]))
        lent.emplace_front(inference_, node.inputs[i]);
    }
    try {
      return inference_.Compute(op, node.inputs);
    } catch (Error& error) {
      error.AddContext(graph_.Place(node));
      throw;
    }
  }

  // What varies is folded for one plan, and should not outlive it.
  void DropInputs(const Job& job) {
    const Node& node = *job.node;
    const std::shared_ptr<const Blob>& result = outputs_[job.first_output].blob;
    if (!result || inference_[node.outputs[0]].varies) return;
    std::vector<FoldedInput> inputs;
    for (const Value input : node.inputs) {
      inputs.push_back(
          input ? FoldedInput{inference_[input].blob, inference_[input].type}
                : FoldedInput{});
    }
    // The entry stays too, so that a later net finds the result.
    const auto both = std::make_shared<Lease>(Lease{{job.entry, result}});
    DropMovedInputs(node, inputs, {both, result.get()});
  }

  void Compute(const Job& job) {
    const Node& node = *job.node;
    // An equal job may have been computed since this one was chosen.
    if (!FindOutputs(job)) {
      ForFoldedInputs(node, [&](Value value, Output& input) {
        inference_.SetFolded(value, input.blob.get());
      });
      std::vector<Tensor> results = ResultsOf(node);
      DOPPIO_LOG("folded {} into a constant", graph_.Place(node));
      for (size_t i = 0; i < results.size(); ++i) {
        Output& output = outputs_[job.first_output + i];
        if (output.blob || !output.is_needed()) continue;
        auto blob = std::make_shared<Blob>();
        blob->SetDroppable(std::move(results[i]));
        job.entry->outputs[i] = output.blob = std::move(blob);
      }
      DropInputs(job);
    }
    ForFoldedInputs(node, [](Value, Output& input) {
      if (--input.num_reads == 0 && !input.is_kept) input.blob.reset();
    });
  }

  ConstantCache& cache_;
  const ShapeProgram& program_;
  const std::vector<const PreparedOperator*>& prepared_;
  Inference& inference_;
  const Graph& graph_;
  std::vector<Job> jobs_;
  std::vector<Output> outputs_;  // Of each job in turn.
  std::vector<int> output_of_;   // By value.
};

ConstantPart::ConstantPart(const Inference& inference) {
  const auto is_constant = [&](Value v) {
    return v && inference[v].pattern.is_constant;
  };
  std::vector<bool> is_written(inference.graph().num_values());
  for (const Node& node : inference.graph().nodes) {
    if (std::ranges::none_of(node.outputs, is_constant)) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.Reads(i) && is_written[node.inputs[i].id])
          exposed.push_back(node.inputs[i]);
      }
      continue;
    }
    nodes.push_back(&node);
    for (const Value output : node.outputs) {
      if (!is_constant(output)) continue;
      is_written[output.id] = true;
      if (inference[output].is_result) exposed.push_back(output);
    }
  }
}

bool Folds(std::span<const Value> outputs, const PreparedOperator& prepared,
           const Inference& inference) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (prepared.outputs[i].is_written()) return inference[outputs[i]].folds;
  }
  return false;
}

std::shared_ptr<ConstantCache::Entry> ConstantCache::Find(
    std::string key, const ParsedOperator& op) {
  if (entries_.size() >= next_sweep_) {
    std::erase_if(entries_,
                  [](const auto& item) { return item.second.expired(); });
    next_sweep_ = 2 * entries_.size() + 64;
  }
  std::weak_ptr<Entry>& known = entries_[std::move(key)];
  std::shared_ptr<Entry> entry = known.lock();
  // The key holds only a hash of the arguments.
  if (!entry || entry->args != op.args || entry->control != op.control) {
    known = entry = std::make_shared<Entry>(
        Entry{++num_entries_, op.args, op.control,
              std::vector<std::weak_ptr<const Blob>>(op.wanted.size())});
  }
  return entry;
}

std::shared_ptr<const Blob> ConstantCache::Share(Tensor tensor) {
  const size_t hash =
      std::hash<std::string_view>()({static_cast<const char*>(tensor.raw()),
                                     static_cast<size_t>(tensor.bytes())});
  const ForkGuard guard;
  const std::lock_guard lock(shared_mutex_);
  std::shared_ptr<const Blob> known = shared_[hash].lock();
  if (known && known->tensor() == tensor) return known;
  auto blob = std::make_shared<Blob>();
  blob->mutable_tensor() = std::move(tensor);
  shared_[hash] = blob;
  // They are large, and therefore few.
  std::erase_if(shared_,
                [](const auto& item) { return item.second.expired(); });
  return blob;
}

ConstantCache::Lease ConstantCache::Fold(
    Nodes which, const ConstantPart& part, const ShapeProgram& program,
    const std::vector<const PreparedOperator*>& prepared,
    Inference& inference) {
  const auto varies = [&](Value v) { return v && inference[v].varies; };
  std::vector<bool> folded;
  for (const Node* node : part.nodes) {
    folded.push_back(
        Folds(node->outputs, *prepared[node->id], inference) &&
        (which == Nodes::kAll || std::ranges::none_of(node->outputs, varies)));
  }
  if (std::ranges::count(folded, true) == 0) return {};
  const ForkGuard guard;
  const std::lock_guard lock(mutex_);
  return Folding(*this, program, prepared, inference).Run(part, folded);
}

}  // namespace doppio::executor
