#include "doppio/workspace/graph/inference.h"

#include <algorithm>
#include <memory>

#include "doppio/core/error.h"
#include "doppio/core/parallel.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace {

constexpr int64_t kAlwaysSmall = 64 << 10;  // In bytes.
constexpr int64_t kVast = 32 << 20;

ShapePattern PatternOf(const TensorType& type) {
  ShapePattern pattern = {type.dtype, static_cast<uint8_t>(type.shape.rank())};
  for (const int64_t extent : type.shape)
    pattern.long_axes = pattern.long_axes << 1 | (extent != 1);
  return pattern;
}

ShapePattern PatternOfView(const TensorType& type, int input,
                           const Shape& viewed) {
  ShapePattern pattern = PatternOf(type);
  const Shape& shape = type.shape;
  pattern.view_of = input;
  pattern.is_identity = shape == viewed;
  pattern.keeps_batch_and_channels =
      std::min(shape.rank(), viewed.rank()) > 2 && shape[0] == viewed[0] &&
      shape[1] == viewed[1];
  return pattern;
}

// Accelerators have no kernels for these.
bool HasNarrowType(const internal::Preparation& call) {
  return std::ranges::any_of(
             call.inputs,
             [](const auto& x) { return x.type && IsNarrow(x.type->dtype); }) ||
         std::ranges::any_of(call.outputs, [](const auto& y) {
           return IsNarrow(y.type.dtype);
         });
}

uintptr_t KeyWord(const void* address, bool flag = false) {
  return reinterpret_cast<uintptr_t>(address) | uintptr_t{flag};
}

}  // namespace

size_t Inference::Hash::operator()(Key key) const noexcept {
  size_t hash = 0;
  for (const uintptr_t word : key) hash = hash * 1000003 + word;
  return hash;
}

bool Inference::SameKey::operator()(Key a, Key b) const {
  // Keys are too short for memcmp to pay.
  bool same = a.size() == b.size();
  for (size_t i = 0; same && i < a.size(); ++i) same = a[i] == b[i];
  return same;
}

size_t Inference::Hash::operator()(const TensorType& type) const noexcept {
  auto hash = static_cast<size_t>(type.dtype);
  for (const int64_t extent : type.shape) hash = hash * 1000003 + extent + 1;
  return hash;
}

Inference::Inference(const Graph& graph, const NetOptions& options)
    : graph_(graph),
      device_(options.device),
      threads_(options.threads > 0 ? options.threads : AvailableThreads()),
      folds_(options.optimize),
      values_(graph.num_values()) {}

Inference::Inference(const Inference* base)
    : graph_(base->graph_),
      base_(base),
      device_(base->device_),
      threads_(base->threads_),
      folds_(base->folds_),
      values_(base->values_),
      assumed_(base->assumed_),
      pool_(std::min<size_t>(2048 + 64 * values_.size(), 32 << 10)) {
  types_.reserve(base->types_.size());
  memo_.reserve(base->memo_.size());
}

ValueInfo& Inference::Mutable(Value value) {
  if (value.id >= std::ssize(values_)) values_.resize(value.id + 1);
  return values_[value.id];
}

const TensorType* Inference::Intern(const TensorType& type) {
  if (base_) {
    const auto found = base_->types_.find(type);
    if (found != base_->types_.end()) return &*found;
  }
  return &*types_.insert(type).first;
}

int64_t Inference::bytes() const {
  constexpr int64_t kOverhead = 4096, kPreparedBytes = 1024;
  return kOverhead + tensor_bytes_ + kPreparedBytes * std::ssize(prepared_) +
         int64_t{sizeof(ValueInfo)} * std::ssize(values_);
}

const Blob* Inference::Hold(Tensor tensor) {
  tensor_bytes_ += tensor.bytes();
  if (store_ && tensor.bytes() > kAlwaysSmall)
    return stored_.emplace_back(store_(std::move(tensor))).get();
  Blob& blob = blobs_.emplace_back();
  blob.mutable_tensor() = std::move(tensor);
  return &blob;
}

template <class T>
std::span<T> Inference::InPool(std::span<const T> items) {
  T* const kept =
      std::pmr::polymorphic_allocator<T>(&pool_).allocate(items.size());
  std::uninitialized_copy(items.begin(), items.end(), kept);
  return {kept, items.size()};
}

void Inference::SetInput(Value value, const TensorType& type) {
  ValueInfo& info = Mutable(value);
  info = {Intern(type), nullptr, value,         PatternOf(type),
          true,         false,   info.is_result};
}

void Inference::SetWeight(Value value, const Blob& blob) {
  SetInput(value, blob.tensor().type());
  ValueInfo& info = values_[value.id];
  info.blob = &blob;
  info.varies = false;
  info.folds = info.pattern.is_constant = true;
}

void Inference::SetInputValue(Value value, const Tensor& tensor) {
  Tensor copy = tensor.To(HostMemory());
  // Operators are found by the addresses of their inputs' blobs.
  const Blob* const earlier = Mutable(value).blob;
  SetInput(value, tensor.type());
  values_[value.id].blob =
      earlier && earlier->tensor() == copy ? earlier : Hold(std::move(copy));
}

void Inference::SetSteady(Value value) {
  ValueInfo& info = Mutable(value);
  info.is_steady = true;
  if (info.blob) info.folds = info.pattern.is_constant = true;
}

void Inference::Assume(Value value) {
  const Value source = values_[value.id].source;
  if (!source) return;
  if (source.id >= std::ssize(assumed_)) assumed_.resize(source.id + 1);
  assumed_[source.id] = true;
}

bool Inference::Assumes(Value input) const {
  return input.id < std::ssize(assumed_) && assumed_[input.id];
}

const ParsedOperator& Inference::Parse(const Node& node) {
  const Device* const device = &DeviceOf(node);
  const size_t hash = node.args.Hash() + KeyWord(node.kind) +
                      KeyWord(node.control.get()) + node.inputs.size();
  const auto is_wanted = [](Value output) { return output.id >= 0; };
  for (auto [entry, end] = parsed_.equal_range(hash); entry != end; ++entry) {
    const ParsedOperator& op = entry->second;
    if (op.kind == node.kind && op.device == device &&
        op.input_flags.size() == node.inputs.size() &&
        std::ranges::equal(op.wanted, node.outputs, {}, {}, is_wanted) &&
        op.args == node.args && op.control == node.control) {
      return op;
    }
  }
  std::vector<unsigned> input_flags(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size() && !node.works_on_blobs(); ++i)
    input_flags[i] = node.InputFlags(i);
  std::vector<uint8_t> wanted;
  for (const Value output : node.outputs) wanted.push_back(is_wanted(output));
  ParsedOperator op = {node.kind,
                       device,
                       InPool<unsigned>(input_flags),
                       InPool<uint8_t>(wanted),
                       node.kind->Create(node.args),
                       node.is_pure(),
                       node.has_effects(),
                       node.works_on_blobs(),
                       node.args,
                       node.control,
                       hash};
  return parsed_.emplace(hash, std::move(op))->second;
}

const Tensor& Inference::OnHost(Value value,
                                std::forward_list<Tensor>& copies) {
  const ValueInfo& info = values_[value.id];
  Assume(value);
  const Tensor& held = info.blob->tensor();
  if (&held.memory() == &HostMemory() && held.type() == *info.type) return held;
  Tensor& copy =
      copies.emplace_front(&held.memory() == &HostMemory()
                               ? Tensor::Borrow(held.dtype(), held.shape(),
                                                const_cast<void*>(held.raw()))
                               : held.To(HostMemory()));
  copy.Reshape(info.type->shape);
  return copy;
}

const PreparedOperator*& Inference::Memo() {
  const Key key = key_;
  if (const auto found = memo_.find(key); found != memo_.end())
    return found->second;
  return memo_.emplace(InPool(key), nullptr).first->second;
}

PreparedOperator Inference::Prepare(const ParsedOperator& op,
                                    std::span<const Value> inputs,
                                    Purpose purpose, const Device& device) {
  // Packed weights are for the CPU's kernels, and not worth it for one call.
  const bool may_derive =
      purpose != Purpose::kValues && !device.is_accelerator();
  std::forward_list<Tensor> copies;
  call_.kind = op.kind;
  call_.control = op.control.get();
  call_.optimizes = folds_;
  call_.context = {&device, threads_};
  call_.will_run = purpose != Purpose::kShapes;
  call_.inputs.assign(inputs.size(), {});
  int64_t read = 0, written = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const ValueInfo& info = values_[inputs[i].id];
    call_.inputs[i] = {info.type, nullptr,
                       may_derive && (info.folds || info.is_steady)};
    if (op.NeedsValue(i)) call_.inputs[i].value = &OnHost(inputs[i], copies);
    // Widening is no expansion, so that a narrow weight is widened only once.
    if (op.Reads(i))
      read += info.type->shape.size() * SizeOf(Widened(info.type->dtype));
  }
  call_.outputs.clear();
  for (const uint8_t wanted : op.wanted) call_.outputs.push_back({wanted != 0});
  OperatorObject object = op.kind->clone(op.object.get());
  call_.Run(object.get());
  if (!device.is_host() && (call_.stays_on_host || HasNarrowType(call_)))
    return Prepare(op, inputs, purpose, CpuDevice());

  PreparedOperator prepared = {.overload = call_.overload,
                               .context = call_.context,
                               .multiply_adds = call_.multiply_adds,
                               .needs_run = op.has_effects,
                               .may_fail = call_.may_fail,
                               .checks_data = call_.checks_data};
  outputs_.assign(op.wanted.size(), {});
  for (size_t i = 0; i < op.wanted.size(); ++i) {
    internal::Preparation::Output& output = call_.outputs[i];
    if (!output.wanted) continue;
    DOPPIO_ENFORCE(output.set, "with these inputs it has no output {}",
                   op.kind->schema.output(i).name);
    const TensorType& type = output.type;
    PreparedOperator::Output& result = outputs_[i];
    result = {Intern(type), nullptr, PatternOf(type)};
    if (output.value) {
      result.value = Hold(std::move(*output.value));
      result.pattern.view_of = ShapePattern::kKnown;
    } else if (output.view_of >= 0) {
      result.pattern = PatternOfView(type, output.view_of,
                                     call_.inputs[output.view_of].type->shape);
    } else {
      written = CheckedAdd(written,
                           CheckedMul(type.shape.size(), SizeOf(type.dtype)));
      EnforceFitsInMemory(type.bytes());
      prepared.needs_run = true;
      result.pattern.is_vast =
          op.kind->schema.stacked_form && written > kVast && written / 8 > read;
    }
  }
  prepared.outputs = InPool<PreparedOperator::Output>(outputs_);
  DOPPIO_ENFORCE(prepared.overload || !prepared.needs_run, "it has no Run");
  prepared.expands = written > std::max(read, kAlwaysSmall);
  if (call_.will_run && prepared.needs_run) {
    prepared.object = std::move(object);
    prepared.in_place = InPool<std::pair<int, int>>(call_.in_place);
    prepared.appends = call_.appends;
    prepared.derivations = std::move(call_.derivations);
  }
  return prepared;
}

const PreparedOperator& Inference::Prepared(const ParsedOperator& op,
                                            std::span<const Value> inputs,
                                            Purpose purpose) {
  const bool on_host = purpose == Purpose::kValues;
  key_.assign(1, KeyWord(&op, on_host));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo* const info = inputs[i] ? &values_[inputs[i].id] : nullptr;
    key_.push_back(info ? KeyWord(info->type, info->folds || info->is_steady)
                        : 0);
    if (info && op.NeedsValue(i)) key_.push_back(KeyWord(info->blob));
  }
  const PreparedOperator*& known = Memo();
  if (!known ||
      (purpose != Purpose::kShapes && known->needs_run && !known->object)) {
    const bool can =
        op.device->is_host() || (op.kind->schema.on_device && !on_host);
    known = &prepared_.emplace_back(
        Prepare(op, inputs, purpose, can ? *op.device : CpuDevice()));
  }
  return *known;
}

std::vector<Tensor> Inference::Compute(const ParsedOperator& op,
                                       std::span<const Value> inputs) {
  const PreparedOperator& prepared = Prepared(op, inputs, Purpose::kValues);
  const Schema& schema = op.kind->schema;
  const size_t num_inputs = std::max(inputs.size(), schema.inputs.size());
  views_.assign(num_inputs + std::max(op.wanted.size(), schema.outputs.size()),
                {});
  std::forward_list<Tensor> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    views_[i] = {nullptr, values_[inputs[i].id].type, true};
    if (op.Reads(i))
      views_[i].data = const_cast<void*>(OnHost(inputs[i], copies).raw());
  }
  std::vector<Tensor> results(op.wanted.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const PreparedOperator::Output& output = prepared.outputs[i];
    if (!output.is_written()) continue;
    results[i].Reset(*output.type);
    views_[num_inputs + i] = {results[i].raw(), output.type, true};
  }
  if (prepared.needs_run) {
    prepared.overload->call(
        prepared.object.get(), prepared.context,
        {views_.data(), views_.data() + num_inputs, nullptr,
         static_cast<int>(inputs.size()), static_cast<int>(results.size())});
  }
  return results;
}

const PreparedOperator& Inference::Evaluated(const ParsedOperator& op,
                                             std::span<const Value> inputs,
                                             const PreparedOperator& prepared) {
  key_.assign(1, KeyWord(&prepared));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] && op.Reads(i))
      key_.push_back(KeyWord(values_[inputs[i].id].blob));
  }
  const PreparedOperator*& known = Memo();
  if (known) return *known;
  std::vector<Tensor> results = Compute(op, inputs);
  const std::span<PreparedOperator::Output> outputs = InPool(prepared.outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    PreparedOperator::Output& output = outputs[i];
    if (!output.is_written()) continue;
    output.value = Hold(std::move(results[i]));
    output.pattern.view_of = ShapePattern::kKnown;
  }
  known = &prepared_.emplace_back(
      PreparedOperator{.context = prepared.context, .outputs = outputs});
  return *known;
}

const PreparedOperator* Inference::Infer(const ParsedOperator& op,
                                         std::span<const Value> inputs,
                                         std::span<const Value> outputs,
                                         Purpose purpose) {
  if (op.works_on_blobs) return nullptr;
  bool varies = false;
  // Whether all that it reads is constant, folds, and has its elements by now.
  bool reads_constants = op.is_pure, reads_folded = op.is_pure,
       reads_known = op.is_pure;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const ValueInfo& info = (*this)[inputs[i]];
    if (!info.type || (op.NeedsValue(i) && !info.blob)) return nullptr;
    varies |= info.varies;
    if (!op.Reads(i)) continue;
    reads_constants &= info.pattern.is_constant;
    reads_folded &= info.folds;
    // An input that a shape rule reads may have to be widened first.
    reads_known &= info.blob && (info.folds || IsNarrow(info.type->dtype));
  }
  // A pass may have a value written again.
  for (const Value output : outputs) varies |= output && (*this)[output].varies;
  if (purpose == Purpose::kValues && !reads_known) purpose = Purpose::kRun;
  const PreparedOperator* prepared = &Prepared(op, inputs, purpose);
  if (purpose == Purpose::kValues && prepared->needs_run)
    prepared = &Evaluated(op, inputs, *prepared);

  // Of the outputs that Run writes. Whether one expands may depend on the
  // extents, which passes must not see. So one that varies is a constant all
  // the same.
  const auto is_result = [&](Value v) { return v && (*this)[v].is_result; };
  const bool may_fold =
      reads_constants && folds_ && std::ranges::none_of(outputs, is_result);
  const bool folds = may_fold && reads_folded && !prepared->expands;
  const bool is_constant = varies ? may_fold : folds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    const PreparedOperator::Output& output = prepared->outputs[i];
    ValueInfo info = {output.type, output.value, {}, output.pattern, varies};
    if (output.pattern.view_of >= 0) {
      const ValueInfo& viewed = values_[inputs[output.pattern.view_of].id];
      info.blob = viewed.blob;
      info.source = viewed.source;
      info.folds = viewed.folds;
      info.is_steady = viewed.is_steady;
      info.pattern.is_constant = viewed.pattern.is_constant;
    } else {
      info.folds = output.value || folds;
      info.pattern.is_constant = output.value || is_constant;
    }
    ValueInfo& entry = Mutable(outputs[i]);
    info.is_result = entry.is_result;
    entry = info;
  }
  return prepared;
}

}  // namespace doppio
