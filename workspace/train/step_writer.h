// Appends an optimizer's operators to a model.

#ifndef DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_
#define DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/train/sharding.h"
#include "doppio/workspace/workspace.h"

namespace doppio::train {

inline constexpr char kStepBlob[] = "doppio/step";  // int64 [1]
inline constexpr char kRateBlob[] =
    "doppio/learning_rate";  // A float64 scalar.

class StepWriter final : public GraphWriter {
 public:
  // The workspace must outlive it.
  StepWriter(Workspace& workspace, const NetDef& model,
             const Sharding& sharding = {});

  Value As(Value x, DType dtype) { return Op("Cast", {x}, {{"to", dtype}}); }
  // A float64 scalar.
  Value Number(double value) {
    return Op("ConstantFill", {},
              {{"value", value}, {"dtype", DType::kFloat64}});
  }

  // A blob of the optimizer's, which starts as zeros of this type, or as given.
  Value State(const std::string& name, const TensorType& type);
  Value State(const std::string& name, Tensor initial);
  // Makes the value that blob's next version.
  void Store(const std::string& name, Value value);

  // Zeros where the loss does not depend on one.
  Values Gradients(Value loss, const std::vector<std::string>& parameters,
                   Value seed = {});
  // Has Gradients compute this share of the activations again, in place of
  // keeping them. The workspace must hold a batch.
  void Recompute(double share) { recomputed_ = share; }
  // Has Gradients give what passes over micro-batches have left in these blobs.
  void UseSummedGradients() { uses_sums_ = true; }
  static std::string SummedGradientBlob(const std::string& parameter) {
    return "doppio.shard/gradient/" + parameter;
  }
  // Scales them down together if their length is above the limit.
  void Clip(Values& gradients, double limit);
  // The parameter, less `decay` times the learning rate of itself.
  Value Decayed(const std::string& parameter, double decay);
  const TensorType& TypeOf(const std::string& blob) const {
    return workspace_.GetBlob(blob).type();
  }

  // These give the whole batch's values from a shard's, and their operands if
  // there are no shards. The first two cost one message.
  Values MeansOfBatch(const Values& means);
  Values SumsOfBatch(const Values& sums);
  // Of a float64 number that is in proportion to the rows.
  Value CountOfBatch(Value count);
  // What the random fill `type` would draw for these rows, in a batch of
  // `like`.
  Value NoiseOfBatch(std::string_view type, Value like);
  bool is_sharded() const { return is_sharded_; }

  // The net, less what leads neither to `outputs` nor to what was stored.
  NetDef Finish(std::string_view name, const std::vector<std::string>& outputs);

  Graph graph;

 private:
  Values Append(std::string_view type, const Values& inputs,
                const Arguments& args, int count) override {
    return graph.Op(type, inputs, args, count);
  }
  Values Allreduce(Value weight, Values tensors);

  Workspace& workspace_;
  bool is_sharded_;
  double recomputed_ = 0;
  bool uses_sums_ = false;
  std::vector<std::string> stored_;
};

}  // namespace doppio::train

#endif  // DOPPIO_WORKSPACE_TRAIN_STEP_WRITER_H_
