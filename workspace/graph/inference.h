// Type and shape inference. It calls each operator's Prepare, once for all the
// nodes that are the same operator on the same shapes.

#ifndef DOPPIO_WORKSPACE_GRAPH_INFERENCE_H_
#define DOPPIO_WORKSPACE_GRAPH_INFERENCE_H_

#include <cstdint>
#include <deque>
#include <forward_list>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/core/internal/preparation.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/net_options.h"

namespace doppio {

// All that a pass may know of a value. It leaves the extents out, so what the
// passes made of a graph is right for any shapes with the same patterns.
struct ShapePattern {
  static constexpr int kWritten = -1, kKnown = -2;

  bool operator==(const ShapePattern&) const = default;
  // For two values that broadcast together: whether their shapes are equal.
  bool SameShape(const ShapePattern& other) const {
    return rank == other.rank && long_axes == other.long_axes;
  }

  DType dtype = DType::kFloat32;
  uint8_t rank = 0;
  // Bit i is set unless the i-th axis from the end has extent 1.
  uint16_t long_axes = 0;
  // The input of its node whose elements it has, or else whether Run writes
  // them or Prepare knows them.
  int32_t view_of = kWritten;
  // Of a view: whether it keeps the whole shape, and the first two extents.
  bool is_identity = false, keeps_batch_and_channels = false;
  // Of a product: whether it is many megabytes, and far larger than its
  // factors.
  bool is_vast = false;
  // Whether its elements follow from weights and shapes alone.
  bool is_constant = false;
};

// What is known of a value before the run. For example:
//
//                           varies  is_constant  folds  blob
//   an input                yes     no           no     none
//   a weight W              no      yes          yes    its own
//   Transpose(W)            no      yes          yes    once it is folded
//   Shape(input)            yes     yes          yes    from Prepare
//   FillLike(small input)   yes     yes          yes    once it is folded
//   FillLike(large input)   yes     yes          no     none; each run makes it
struct ValueInfo {
  const TensorType* type = nullptr;  // Null if it is unknown.
  // Where its elements are already, perhaps in another shape.
  const Blob* blob = nullptr;
  Value source;  // The graph's input whose elements it has, if any.
  ShapePattern pattern;
  // Whether it depends on an input that is not a weight, if only on its shape.
  bool varies = false;
  // Whether its elements are there before the run, or are worth computing then.
  bool folds = false;
  bool is_result = false;
  // Whether it stays the same over many runs, as what a loop's body captures
  // does. Then packing it pays, though it cannot be folded.
  bool is_steady = false;
};

// An operator with its arguments read. Equal nodes share one.
struct ParsedOperator {
  // Of its i-th input.
  bool Is(size_t i, unsigned flags) const {
    return (input_flags[i] & flags) == flags;
  }
  bool Reads(size_t i) const { return !Is(i, kShapeOnly); }
  bool NeedsValue(size_t i) const { return Is(i, kValue); }

  const OperatorKind* kind;
  const Device* device;  // The one that the net asks for.
  std::span<const unsigned> input_flags;
  std::span<const uint8_t> wanted;  // By output: 0 or 1.
  OperatorObject object;
  bool is_pure;  // It has no effects and draws no random numbers.
  bool has_effects, works_on_blobs;
  Arguments args;
  std::shared_ptr<const ControlFlow> control;
  size_t hash;
};

// An operator that is ready to run on certain shapes.
struct PreparedOperator {
  struct Output {
    bool is_written() const {
      return type && pattern.view_of == ShapePattern::kWritten;
    }

    const TensorType* type = nullptr;  // Null if it is not wanted.
    const Blob* value = nullptr;       // If it is known.
    ShapePattern pattern;
  };

  OperatorObject object = {nullptr, nullptr};  // Null if it is not to run.
  const Overload* overload = nullptr;
  Context context;
  std::span<const Output> outputs;
  std::span<const std::pair<int, int>> in_place;  // Input and output.
  std::optional<std::pair<int, int>> appends;     // Likewise.
  std::vector<internal::Derivation> derivations;
  double multiply_adds = 0;
  bool needs_run = false, may_fail = false;
  // It may fail, or it works in place and checks its indices before it writes.
  bool checks_data = false;
  // Whether its results take so much more room than its inputs that they are
  // better made in each run than kept.
  bool expands = false;
};

// How much of a node is wanted.
enum class Purpose : uint8_t {
  kShapes,  // Its outputs' types.
  kRun,     // Those, and an operator that can run.
  kValues,  // Its outputs' elements too, if its inputs are constants.
};

// For one thread at a time. All that it returns lives as long as it does.
class Inference {
 public:
  // The graph must outlive it, and may grow meanwhile.
  Inference(const Graph& graph, const NetOptions& options);
  // Starts with all that `base` knows. That must outlive this one and no longer
  // change. Several threads may each start from it.
  explicit Inference(const Inference* base);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  // Where large tensors that Prepare gives are kept, in place of here.
  using Store = std::function<std::shared_ptr<const Blob>(Tensor)>;
  void SetStore(Store store) { store_ = std::move(store); }

  // These describe a value that no node writes. A blob must outlive this.
  void SetInput(Value value, const TensorType& type);
  void SetWeight(Value value, const Blob& blob);
  // An input whose elements a shape rule may read. They are copied.
  void SetInputValue(Value value, const Tensor& tensor);
  // For an input. If its elements have been given, what follows from them is
  // computed before the run.
  void SetSteady(Value value);
  // A result is not folded, because each run would have to copy it out.
  void SetResult(Value value) { Mutable(value).is_result = true; }
  // Changes nothing else, so the two must have the same ShapePattern.
  void SetTypeLike(Value value, Value like) {
    values_[value.id].type = values_[like.id].type;
  }
  // Says where the elements of a value that folds are.
  void SetFolded(Value value, const Blob* blob) { Mutable(value).blob = blob; }

  // Infers the node's outputs. Returns null, and leaves them unknown, if that
  // takes an input's type or elements that are unknown, or the node works on
  // whole blobs. Throws, without a place, if the node refuses its inputs.
  const PreparedOperator* Infer(const Node& node, Purpose purpose) {
    return Infer(Parse(node), node.inputs, node.outputs, purpose);
  }
  const ParsedOperator& Parse(const Node& node);
  const PreparedOperator* Infer(const ParsedOperator& op,
                                std::span<const Value> inputs,
                                std::span<const Value> outputs,
                                Purpose purpose);

  // Runs a pure operator on the host. Each input that it reads needs a blob.
  // Outputs that Run does not write are left empty.
  std::vector<Tensor> Compute(const ParsedOperator& op,
                              std::span<const Value> inputs);

  const ValueInfo& operator[](Value value) const {
    static constexpr ValueInfo kUnknown;
    return value.id < std::ssize(values_) ? values_[value.id] : kUnknown;
  }
  // Says that something made from this inference depends on these elements.
  void Assume(Value value);
  // Whether anything depends on the elements of this input of the graph.
  bool Assumes(Value input) const;
  const Graph& graph() const { return graph_; }
  const Device& DeviceOf(const Node& node) const {
    return WantedDevice(graph_, node, device_);
  }
  int threads() const { return threads_; }
  // Frees what it knows by value. What it has returned stays.
  void ForgetValues() { values_ = std::vector<ValueInfo>(); }
  // About how much memory it holds beyond its base.
  int64_t bytes() const;

 private:
  // The addresses of an operator, and of its inputs' types or blobs.
  using Key = std::span<const uintptr_t>;
  struct Hash {
    size_t operator()(const TensorType& type) const noexcept;
    size_t operator()(Key key) const noexcept;
  };
  struct SameKey {
    bool operator()(Key a, Key b) const;
  };

  ValueInfo& Mutable(Value value);
  const TensorType* Intern(const TensorType& type);
  const Blob* Hold(Tensor tensor);
  template <class T>
  std::span<T> InPool(std::span<const T> items);
  const Tensor& OnHost(Value value, std::forward_list<Tensor>& copies);

  // The entry for `key_`. It is null until it is filled.
  const PreparedOperator*& Memo();
  const PreparedOperator& Prepared(const ParsedOperator& op,
                                   std::span<const Value> inputs,
                                   Purpose purpose);
  PreparedOperator Prepare(const ParsedOperator& op,
                           std::span<const Value> inputs, Purpose purpose,
                           const Device& device);
  const PreparedOperator& Evaluated(const ParsedOperator& op,
                                    std::span<const Value> inputs,
                                    const PreparedOperator& prepared);

  const Graph& graph_;
  const Inference* base_ = nullptr;
  const Device* device_;  // Null if each node has its own.
  int threads_;
  bool folds_;
  std::vector<ValueInfo> values_;
  std::vector<bool> assumed_;  // By value.

  // Keeps together what a plan reads when the caches are cold.
  std::pmr::monotonic_buffer_resource pool_;
  std::pmr::unordered_multimap<size_t, ParsedOperator> parsed_{
      &pool_};  // By hash.
  std::pmr::unordered_set<TensorType, Hash> types_{&pool_};
  std::pmr::unordered_map<Key, const PreparedOperator*, Hash, SameKey> memo_{
      &pool_};
  std::pmr::deque<PreparedOperator> prepared_{&pool_};
  std::pmr::deque<Blob> blobs_{&pool_};
  Store store_;
  std::vector<std::shared_ptr<const Blob>> stored_;
  int64_t tensor_bytes_ = 0;  // Of both.

  // Kept between calls to save allocations.
  std::vector<uintptr_t> key_;
  std::vector<PreparedOperator::Output> outputs_;
  std::vector<TensorView> views_;
  internal::Preparation call_;
};

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_GRAPH_INFERENCE_H_
