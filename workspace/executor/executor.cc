#include "doppio/workspace/executor/executor.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/core/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/random_state.h"

namespace doppio {
namespace {

// Such as a Load of whatever its file holds.
bool MayWriteAnything(const Node& node) {
  return node.kind && node.kind->run_on_blobs && node.outputs.empty();
}

// Such as EnforceFinite: its only effect is that it may refuse the run.
bool IsCheck(const Node& node) {
  const Schema& schema = node.kind->schema;
  return schema.has_effects && !node.kind->run_on_blobs &&
         std::ranges::all_of(schema.outputs, [](const Port& port) {
           return port.Is(kOptional);
         });
}

void NumberRandomNodes(Graph& graph) {
  uint64_t count = 0;
  for (Node& node : graph.nodes) {
    if (!node.kind->is_random()) continue;
    const DeviceOption& own = graph.source->op(node.origin).device_option();
    const uint64_t seed =
        (own.has_random_seed() ? own : graph.source->device_option())
            .random_seed();
    node.random_stream = seed << 32 | count++;
  }
}

// By node: its part. A new one begins around an operator on blobs, and where a
// shape rule needs a value that the part so far computes from data.
std::vector<int> CutIntoParts(const Graph& graph) {
  std::vector<int> parts, written_in(graph.num_values(), -1);
  std::vector<bool> is_static(graph.num_values());
  int part = -1;
  bool open = false;
  for (const Node& node : graph.nodes) {
    const Schema& schema = node.kind->schema;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (input && schema.input(i).Is(kValue) && written_in[input.id] == part &&
          !is_static[input.id]) {
        open = false;
      }
    }
    if (!open || node.kind->run_on_blobs) ++part;
    open = !node.kind->run_on_blobs;
    parts.push_back(part);
    bool all_static = !node.kind->is_random() && !schema.has_effects;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      all_static &= !input || schema.input(i).Is(kShapeOnly) ||
                    (written_in[input.id] == part && is_static[input.id]);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Value output = node.outputs[i];
      if (!output) continue;
      written_in[output.id] = part;
      is_static[output.id] = all_static || schema.output(i).Is(kShapeOnly);
    }
  }
  return parts;
}

// How a value that a stage writes reaches those that need it later.
struct Passage {
  bool is_stored() const { return is_result || last_reader >= 0; }

  bool is_result = false;
  int last_reader = -1;  // The last other part that reads it.
  // Whether it must be in the workspace, and not in a blob of the net's own.
  bool by_name = false;
  // Whether its tensor can serve others once it has been read.
  bool temporary = false;
};

// By value.
std::vector<Passage> Passages(const Graph& graph, const std::vector<int>& parts,
                              const Values& results) {
  const std::vector<int> producers = Producers(graph);
  std::vector<Passage> passages(graph.num_values());
  for (const Value result : results) passages[result.id] = {true, -1, true};
  int last_call = -1;  // The last node so far that works on blobs.
  for (int n = 0; n < std::ssize(parts); ++n) {
    if (graph.nodes[n].kind->run_on_blobs) last_call = n;
    for (const Value input : graph.nodes[n].inputs) {
      const int producer = input ? producers[input.id] : -1;
      if (producer < 0 || parts[producer] == parts[n]) continue;
      passages[input.id].last_reader = parts[n];
      // One on the way may write blobs that it does not name, as a Load does.
      passages[input.id].by_name |=
          last_call > producer && !graph.names[input.id].empty();
    }
  }
  // The versions of one name already take turns with its blob.
  std::unordered_map<std::string_view, int> versions;
  for (const std::string& name : graph.names) ++versions[name];
  for (int id = 0; id < graph.num_values(); ++id) {
    Passage& passage = passages[id];
    passage.temporary = !passage.is_result &&
                        (!passage.by_name || versions[graph.names[id]] == 1);
  }
  return passages;
}

}  // namespace

Executor::Executor(Workspace& workspace, const NetDef& def, NetOptions options)
    : workspace_(workspace), options_(std::move(options)) {
  DOPPIO_ENFORCE(options_.threads >= 0 && options_.threads <= 4096,
                 "threads must be from 0 to 4096, got {}", options_.threads);
  if (options_.threads == 0) options_.threads = AvailableThreads();
  Mistakes mistakes;
  graph_ = ToGraph(def, workspace.registry(), mistakes);
  const Values results = Results(mistakes);
  // Blobs may be fed until the first run, but the message should be whole.
  if (!mistakes.empty()) AddMissingInputs(mistakes, true);
  mistakes.ThrowIfAny();
  ExpandNodes(graph_, [](const Node& n) { return n.kind->is_composite(); });
  NumberRandomNodes(graph_);
  RemoveDeadNodes(graph_, results);
  Split(results);
}

Values Executor::Results(Mistakes& mistakes) {
  const NetDef& def = *graph_.source;
  std::vector<std::string> wanted = options_.outputs;
  if (wanted.empty()) {
    wanted.assign(def.external_output().begin(), def.external_output().end());
  }
  const bool opaque = std::ranges::any_of(graph_.nodes, MayWriteAnything);
  for (const std::string& name : wanted) {
    if (!graph_.Last(name) && !opaque && !workspace_.Has(name) &&
        !std::ranges::count(def.external_input(), name)) {
      mistakes.Add(fmt::format("the net has no output \"{}\"{}", name,
                               Suggestion(name, graph_.names)));
    }
  }
  const std::unordered_set<std::string_view> kept(wanted.begin(), wanted.end());
  Values results;
  for (const Node& node : graph_.nodes) {
    for (const Value output : node.outputs) {
      if (!output) continue;
      const std::string& name = graph_.names[output.id];
      if (graph_.Last(name) != output) continue;
      if (kept.empty() || kept.contains(name) || graph_.Fed(name)) {
        results.push_back(output);
      } else if (node.kind && !node.kind->run_on_blobs) {
        unkept_names_.push_back(name);
      }
    }
  }
  return results;
}

void Executor::AddMissingInputs(Mistakes& mistakes,
                                bool declared_will_come) const {
  std::unordered_set<std::string_view> excused;
  if (declared_will_come) {
    excused.insert(graph_.source->external_input().begin(),
                   graph_.source->external_input().end());
  }
  for (const Node& node : graph_.nodes) {
    for (const Value input : node.inputs) {
      if (!input) continue;
      const std::string& name = graph_.names[input.id];
      if (graph_.Fed(name) != input || workspace_.Has(name) ||
          !excused.insert(name).second) {
        continue;
      }
      if (mistakes.full()) {
        mistakes.Add("");
        continue;
      }
      // Others that are missing make poor suggestions.
      std::vector<std::string> written;
      for (const auto& [other, value] : graph_.last) {
        if (!graph_.Fed(other)) written.push_back(other);
      }
      std::ranges::sort(written);
      mistakes.Add(graph_.Place(node) + ": " +
                   workspace_.Absence(name, std::move(written)));
    }
    if (MayWriteAnything(node)) return;
  }
}

void Executor::Split(const Values& results) {
  const std::vector<int> parts = CutIntoParts(graph_);
  const std::vector<int> producers = Producers(graph_);
  const std::vector<Passage> passages = Passages(graph_, parts, results);
  parts_.resize(parts.empty() ? 0 : parts.back() + 1);
  std::vector<Blob*> own(graph_.num_values());
  for (size_t n = 0; n < parts.size();) {
    Part& part = parts_[parts[n]];
    if (graph_.nodes[n].kind->run_on_blobs) {
      part.call = CallOf(graph_.nodes[n++]);
      continue;
    }
    // The stage's graph numbers its values afresh, to stay as small as it is.
    Graph graph = {graph_.registry, graph_.source};
    std::unordered_map<int, Value> local;
    std::vector<Stage::Input> inputs;
    std::vector<Stage::Output> outputs;
    std::vector<int> last_readers;
    for (const int index = parts[n]; n < parts.size() && parts[n] == index;
         ++n) {
      Node& node = graph.nodes.emplace_back(graph_.nodes[n]);
      is_random_ |= node.kind->is_random();
      for (Value& input : node.inputs) {
        if (!input) continue;
        Value& here = local[input.id];
        if (!here) {
          const std::string& name = graph_.names[input.id];
          here = graph.NewValue(name);
          inputs.push_back(
              {here, producers[input.id] < 0 && graph_.Last(name) == input,
               own[input.id]});
        }
        input = here;
      }
      for (Value& output : node.outputs) {
        if (!output) continue;
        const Passage& passage = passages[output.id];
        const Value here = local[output.id] =
            graph.NewValue(passage.by_name ? graph_.names[output.id] : "");
        if (passage.is_stored()) {
          if (!passage.by_name) own[output.id] = &own_blobs_.emplace_back();
          outputs.push_back({here, own[output.id], passage.temporary});
          last_readers.push_back(passage.temporary ? passage.last_reader : -1);
        }
        output = here;
      }
    }
    if (options_.optimize) {
      Values stored;
      for (const Stage::Output& output : outputs)
        stored.push_back(output.value);
      MergeCommonSubexpressions(graph, stored);
    }
    part.stage = std::make_unique<Stage>(std::move(graph), std::move(inputs),
                                         std::move(outputs), shared_);
    for (size_t i = 0; i < last_readers.size(); ++i) {
      if (last_readers[i] >= 0)
        parts_[last_readers[i]].last_reads.push_back({part.stage.get(), i});
    }
  }

  // State that is written in a stage before that of a check.
  for (size_t n = 0; n < parts.size(); ++n) {
    if (IsCheck(graph_.nodes[n])) last_check_ = parts[n];
  }
  for (size_t n = 0; n < parts.size() && parts[n] < last_check_; ++n) {
    const Node& node = graph_.nodes[n];
    for (const Value output : node.outputs) {
      if (output && graph_.Fed(graph_.names[output.id]) &&
          (node.kind->run_on_blobs || passages[output.id].by_name)) {
        backup_.Add(graph_.names[output.id]);
      }
    }
  }
}

std::unique_ptr<Executor::BlobCall> Executor::CallOf(const Node& node) const {
  auto call =
      std::make_unique<BlobCall>(BlobCall{&node, node.kind->Create(node.args)});
  const auto name_of = [&](Value value) {
    DOPPIO_ENFORCE(
        !value || !graph_.names[value.id].empty(),
        "{}: it works on blobs, so it cannot be part of an expansion",
        graph_.Place(node));
    return value ? graph_.names[value.id] : "";
  };
  for (const Value v : node.inputs) call->input_names.push_back(name_of(v));
  for (const Value v : node.outputs) call->output_names.push_back(name_of(v));
  call->inputs.resize(node.inputs.size());
  call->outputs.resize(node.outputs.size());
  return call;
}

void Executor::RunCall(BlobCall& call, std::vector<StepProfile>* profile) {
  const auto start = std::chrono::steady_clock::now();
  const Context context = {options_.device ? options_.device : &CpuDevice(),
                           options_.threads};
  try {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const std::string& name = call.input_names[i];
      if (!name.empty()) call.inputs[i] = &workspace_.GetBlob(name);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const std::string& name = call.output_names[i];
      if (!name.empty()) call.outputs[i] = &workspace_.MutableBlob(name);
    }
    call.node->kind->run_on_blobs(
        call.op.get(), {context, &workspace_, call.inputs, call.outputs,
                        call.input_names, call.output_names});
  } catch (Error& error) {
    error.AddContext(graph_.Place(*call.node));
    throw;
  }
  if (!profile) return;
  const std::chrono::duration<double, std::nano> time =
      std::chrono::steady_clock::now() - start;
  profile->push_back({call.node->type(), graph_.Place(*call.node),
                      context.device->name, time.count()});
}

void Executor::NextRandom(int64_t* seed_and_run) {
  if (!workspace_.Has(kRandomStateBlob)) workspace_.Seed(0);
  const Blob& seen = workspace_.GetBlob(kRandomStateBlob);
  DOPPIO_ENFORCE(seen.is_tensor() &&
                     seen.tensor().type() == (TensorType{DType::kInt64, {2}}),
                 "{} must be int64 [2]", kRandomStateBlob);
  Blob& own = workspace_.MutableBlob(kRandomStateBlob);
  own = seen;
  int64_t* state = own.mutable_tensor().data<int64_t>();
  seed_and_run[0] = state[0];
  seed_and_run[1] = state[1];
  state[1] = static_cast<int64_t>(static_cast<uint64_t>(state[1]) + 1);
}

void Executor::DiscardUnkept() {
  if (unkept_generation_ != workspace_.generation()) [[unlikely]] {
    unkept_generation_ = workspace_.generation();
    unkept_blobs_.clear();
    for (const std::string& name : unkept_names_) {
      workspace_.not_kept_.insert(name);
      const auto found = workspace_.blobs_.find(name);
      if (found != workspace_.blobs_.end()) {
        unkept_blobs_.push_back(&found->second);
      }
    }
  }
  for (Blob* blob : unkept_blobs_) blob->Discard();
}

[[gnu::always_inline]] inline void Executor::RunPart(
    Part& part, const int64_t* random, std::vector<StepProfile>* profile) {
  if (part.call) {
    RunCall(*part.call, profile);
  } else {
    if (part.generation != workspace_.generation()) [[unlikely]] {
      part.stage->Bind(workspace_);
      part.generation = workspace_.generation();
    }
    part.stage->Run(workspace_, options_, random, profile);
  }
  for (const Temporary& temporary : part.last_reads) {
    Blob& blob = temporary.stage->output_blob(temporary.output);
    shared_.GiveBack(std::move(blob.mutable_tensor()));
    blob.Discard();
  }
}

void Executor::Run(std::vector<StepProfile>* profile) {
  if (!has_run_) [[unlikely]] {
    Mistakes mistakes;
    AddMissingInputs(mistakes, false);
    mistakes.ThrowIfAny();
    has_run_ = true;
  }
  int64_t random[2] = {};
  if (is_random_) NextRandom(random);
  if (!backup_.empty()) backup_.Save(workspace_);
  for (Part& part : parts_) {
    try {
      RunPart(part, random, profile);
    } catch (...) {
      if (&part - parts_.data() <= last_check_) backup_.Restore(workspace_);
      throw;
    }
  }
  if (parts_.size() > 1) shared_.FreeUnused();
  if (!unkept_names_.empty()) DiscardUnkept();
}

int64_t Executor::arena_bytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts_) {
    if (part.stage) bytes = std::max(bytes, part.stage->arena_bytes());
  }
  return bytes;
}

}  // namespace doppio
