#include "agent.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "doppio/workspace/train/trainer.h"

namespace regalloc {
namespace {

using doppio::DType;
using doppio::Random;
using doppio::Tensor;
using doppio::layers::Symbol;

constexpr int kCloningSteps = 1200, kCloningBatch = 32;
constexpr int kRounds = 24, kFunctionsPerRound = 16, kRollouts = 6,
              kPpoBatch = 128;
constexpr double kDiscount = 0.85;
// Cloning leaves the policy too sure of itself to explore.
constexpr float kSoftening = 0.03F;

std::vector<double> Boundaries(const Observations& examples, size_t feature) {
  std::vector<double> samples;
  const size_t count = Specs()[feature].shape.size();
  for (size_t i = 0; i < examples.size(); i += 7) {
    const auto* values =
        static_cast<const float*>(examples[i].feature(feature));
    samples.insert(samples.end(), values, values + count);
  }
  return doppio::policy::QuantileBoundaries(std::move(samples), 999);
}

// A net runs only what its outputs need, so one model serves every purpose.
Model NewModel(const Observations& examples, int64_t seed) {
  Model m(seed);
  const auto [logits, mask] = doppio::policy::AddSlotPolicy(
      m, PolicyOptions([&](size_t i) { return Boundaries(examples, i); }));
  m.Output("action", m.Op("CategoricalMode", {logits, mask}));
  const Symbol sample = m.Op("CategoricalSample", {logits, mask});
  m.Output("sample", sample);
  m.Output("sample_log_prob",
           m.Op("CategoricalLogProb", {logits, sample, mask}));

  const Symbol log_prob =
      m.Op("CategoricalLogProb",
           {logits, m.Input("taken", {1}, DType::kInt64), mask});
  m.Output("cloning_loss",
           m.Op("AveragedLoss", {m.Op("Negative", {log_prob})}));
  const Symbol clipped =
      m.Op("Formula",
           {log_prob, m.Input("old_log_prob", {1}), m.Input("advantage", {1}),
            m.Op("CategoricalEntropy", {logits, mask})},
           {{"formula",
             "now, old, a, entropy -> r = exp(now - old); "
             "-min(r * a, min(max(r, 0.8), 1.2) * a) - 0.005 * entropy"}});
  m.Output("ppo_loss", m.Op("AveragedLoss", {clipped}));
  return m;
}

void Feed(doppio::Workspace& workspace,
          std::span<const Observation* const> batch) {
  for (const auto& [name, tensor] : Stack(batch)) workspace.Feed(name, tensor);
}

struct Decision {
  Observation seen;
  int step;
  int64_t taken;
  float log_prob;
  double advantage = 0;
};

// Plays one function several times. A decision's advantage is by how much the
// discounted cost from its step on is below the average of the plays.
void Explore(const Function& function, Actor& actor,
             std::deque<Decision>& decisions) {
  const size_t first = decisions.size();
  std::vector<double> average(function.ranges.size());
  for (int play = 0; play < kRollouts; ++play) {
    const size_t own = decisions.size();
    std::vector<double> costs =
        Allocate(function, [&](const Observation& seen, int step) {
          const int slot = actor.Choose(seen);
          decisions.push_back({seen, step, slot, actor.log_prob()});
          return slot;
        });
    for (size_t t = costs.size() - 1; t-- > 0;)
      costs[t] += kDiscount * costs[t + 1];
    for (size_t t = 0; t < costs.size(); ++t)
      average[t] += costs[t] / kRollouts;
    for (size_t i = own; i < decisions.size(); ++i)
      decisions[i].advantage = -costs[decisions[i].step];
  }
  for (size_t i = first; i < decisions.size(); ++i)
    decisions[i].advantage += average[decisions[i].step];
}

// Feeds a random batch, with advantages scaled to a mean square of 1.
void FeedDecisions(doppio::Workspace& workspace,
                   const std::deque<Decision>& decisions, Random random) {
  std::vector<const Observation*> batch;
  std::vector<int64_t> taken;
  std::vector<float> log_probs, advantages;
  for (int i = 0; i < kPpoBatch; ++i) {
    const Decision& decision = decisions[random.Below(i, decisions.size())];
    batch.push_back(&decision.seen);
    taken.push_back(decision.taken);
    log_probs.push_back(decision.log_prob);
    advantages.push_back(static_cast<float>(decision.advantage));
  }
  const float squares = std::inner_product(advantages.begin(), advantages.end(),
                                           advantages.begin(), 1e-6F);
  for (float& advantage : advantages)
    advantage /= std::sqrt(squares / kPpoBatch);
  Feed(workspace, batch);
  workspace.Feed("taken", Tensor::Of({kPpoBatch}, taken));
  workspace.Feed("old_log_prob", Tensor::Of({kPpoBatch}, log_probs));
  workspace.Feed("advantage", Tensor::Of({kPpoBatch}, advantages));
}

}  // namespace

doppio::NamedTensors Stack(std::span<const Observation* const> batch) {
  static const auto specs = Specs();
  doppio::NamedTensors tensors;
  for (const auto& spec : specs) {
    Tensor tensor(spec.dtype,
                  doppio::Shape{std::ssize(batch)}.Concat(spec.shape));
    const size_t bytes = tensor.bytes() / batch.size();
    for (size_t i = 0; i < batch.size(); ++i) {
      std::memcpy(static_cast<char*>(tensor.raw()) + i * bytes,
                  batch[i]->feature(tensors.size()), bytes);
    }
    tensors.emplace_back(spec.name, std::move(tensor));
  }
  return tensors;
}

Actor::Actor(Model& model, const std::string& output)
    : output_(output),
      workspace_(&model.workspace()),
      net_(workspace_,
           output == "sample" ? model.InferenceNet({output, "sample_log_prob"})
                              : model.InferenceNet({output}),
           {.threads = 1}) {}

int Actor::Choose(const Observation& seen) {
  Feed(workspace_, std::array{&seen});
  net_.Run();
  return static_cast<int>(*workspace_.Get(output_).data<int64_t>());
}

Model Clone(const Observations& examples, Random random) {
  Model model = NewModel(examples, static_cast<int64_t>(random.Bits(0) >> 1));
  doppio::Trainer trainer(
      model.workspace(), model.net(),
      {.loss = "cloning_loss", .learning_rate = 0.02, .net = {.threads = 1}});
  for (int step = 0; step < kCloningSteps; ++step) {
    std::vector<const Observation*> batch;
    std::vector<int64_t> taken;
    for (int i = 0; i < kCloningBatch; ++i) {
      batch.push_back(&examples[random.Fork(step).Below(i, examples.size())]);
      taken.push_back(LowestSpillWeight(*batch.back()));
    }
    Feed(model.workspace(), batch);
    model.workspace().Feed("taken", Tensor::Of({kCloningBatch}, taken));
    trainer.Step(1 - static_cast<double>(step) / kCloningSteps);
  }
  return model;
}

Model Improve(const Model& cloned, Random random) {
  Model model = cloned.CopyTo(doppio::CpuDevice());
  doppio::Workspace& workspace = model.workspace();
  // Scaling all scores changes no likeliest slot.
  Tensor scores = workspace.Fetch("mlp/score/W");
  for (float& weight : scores.values<float>()) weight *= kSoftening;
  workspace.FeedParameter("mlp/score/W", scores);

  doppio::Trainer trainer(
      workspace, model.net(),
      {.loss = "ppo_loss", .learning_rate = 0.005, .net = {.threads = 1}});
  Actor actor(model, "sample");
  uint64_t streams = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::deque<Decision> decisions;
    for (int i = 0; i < kFunctionsPerRound; ++i)
      Explore(Function(random.Fork(streams++)), actor, decisions);
    for (size_t used = 0; used < decisions.size(); used += kPpoBatch) {
      FeedDecisions(workspace, decisions, random.Fork(streams++));
      trainer.Step(1 - static_cast<double>(round) / kRounds);
    }
  }
  return model;
}

}  // namespace regalloc
