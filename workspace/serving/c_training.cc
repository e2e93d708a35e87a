// The training half of the C API.

#include <algorithm>
#include <ranges>
#include <utility>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/io/model_notes.h"
#include "doppio/workspace/serving/c_support.h"
#include "doppio/workspace/train/loss.h"
#include "doppio/workspace/train/model_output.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/transform/adapters.h"
#include "doppio/workspace/transform/fine_tuning.h"

namespace doppio::serving {
namespace {

// Sessions read the weights without a lock.
void EnforceNoSessions(const doppio_model& model) {
  DOPPIO_ENFORCE(model.owners == 1,
                 "a model cannot be trained while it has sessions; free them "
                 "first");
}

std::vector<std::string> PatternsIn(const char* list) {
  std::vector<std::string> patterns;
  for (const auto item :
       std::views::split(std::string_view(list ? list : ""), ','))
    patterns.emplace_back(item.begin(), item.end());
  return patterns;
}

void StartTraining(doppio_model& model, const doppio_training& given) {
  TrainingOptions options = {
      .loss = NotNull(given.loss, "loss"),
      .optimizer = OptimizerNamed(given.optimizer ? given.optimizer : "adam"),
      .weight_decay = given.weight_decay,
      .clip = given.clip,
      .frozen = PatternsIn(given.freeze),
      .trained = PatternsIn(given.train),
      .micro_batch = given.micro_batch,
      .memory = given.memory,
      .net = {.threads = model.threads}};
  if (given.learning_rate != 0) options.learning_rate = given.learning_rate;
  EnforceNoSessions(model);
  Workspace& workspace = model.workspace;
  model.trainer.reset();
  model.training.reset();
  for (const std::string& name : workspace.Names()) {
    if (name.starts_with("doppio/") && !io::IsNote(name))
      workspace.MutableBlob(name).Clear();
  }
  const NetWithLoss loss = AddLoss(workspace, model.net, options.loss);
  model.labels = loss.labels;
  if (given.classes != 0 || given.lora != 0) model.predictors.clear();
  if (given.classes != 0) {
    model.net = ReplaceOutputLayer(
        workspace, model.net, loss.scores.empty() ? loss.loss : loss.scores,
        given.classes);
  }
  if (given.lora != 0) {
    LoraOptions lora = {.rank = given.lora, .except = options.frozen};
    std::ranges::copy(options.trained, std::back_inserter(lora.except));
    model.net = AddLora(workspace, model.net, lora);
  }
  const bool needs_batch = options.optimizer == Optimizer::kKfac ||
                           options.micro_batch != 0 || options.memory != 0 ||
                           !loss.labels.empty();
  if (!needs_batch) model.trainer.emplace(workspace, model.net, options);
  model.training = std::move(options);
}

double TrainStep(doppio_model& model, Descriptions batch) {
  DOPPIO_ENFORCE(model.training, "call doppio_start_training first");
  EnforceNoSessions(model);
  // A blob that this batch lacks must not be read from the last one.
  const auto forget = [&](const std::string& name) {
    const Blob* const blob = model.workspace.FindBlob(name);
    if (blob && !blob->is_parameter() &&
        std::ranges::none_of(batch, [&](auto& t) { return name == t.name; }))
      model.workspace.MutableBlob(name).Clear();
  };
  std::ranges::for_each(model.data, forget);
  forget(model.labels);
  for (const doppio_tensor& description : batch) {
    const std::string_view name = description.name;
    DOPPIO_ENFORCE(std::ranges::count(model.data, name) > 0 ||
                       (name == model.labels && !name.empty()),
                   ErrorCode::kNotFound, "the net has no input \"{}\"{}", name,
                   Suggestion(name, model.data));
    const Tensor tensor = Borrowed(description);
    model.workspace.Feed(name, tensor);
  }
  if (!model.trainer)
    model.trainer.emplace(model.workspace, model.net, *model.training);
  return model.trainer->Step();
}

}  // namespace
}  // namespace doppio::serving

namespace serving = doppio::serving;

int doppio_start_training(doppio_model* model, const char* loss,
                          const char* optimizer, double learning_rate) {
  return serving::Guarded([&] {
    const serving::Turn<std::unique_lock> alone(model);
    serving::StartTraining(
        *model, {.loss = loss,
                 .optimizer = serving::NotNull(optimizer, "optimizer"),
                 .learning_rate = learning_rate});
  });
}

int doppio_start_training_with(doppio_model* model,
                               const doppio_training* options) {
  return serving::Guarded([&] {
    const serving::Turn<std::unique_lock> alone(model);
    serving::StartTraining(*model, *serving::NotNull(options, "options"));
  });
}

int doppio_train_step(doppio_model* model, const doppio_tensor* batch,
                      size_t num_tensors, double* loss) {
  return serving::Guarded([&] {
    const serving::Turn<std::unique_lock> alone(model);
    const double value =
        serving::TrainStep(*model, serving::Listed(batch, num_tensors));
    if (loss) *loss = value;
  });
}

int doppio_save(doppio_model* model, const char* path) {
  return serving::Guarded([&] {
    const serving::Turn<std::shared_lock> shared(model);
    doppio::train::ModelOutput(model->workspace, model->net,
                               serving::NotNull(path, "path"), model->source,
                               model->data)
        .Write(model->workspace);
  });
}

int doppio_save_adapters(doppio_model* model, const char* path) {
  return serving::Guarded([&] {
    const serving::Turn<std::shared_lock> shared(model);
    doppio::NamedTensors adapters =
        FetchAdapters(model->workspace, model->net,
                      model->trainer ? model->trainer->parameters()
                                     : std::vector<std::string>());
    DOPPIO_ENFORCE(!doppio::transform::AdaptedWeights(model->net).empty(),
                   "the model has no adapters");
    doppio::train::WriteWithNotes(serving::NotNull(path, "path"),
                                  std::move(adapters), model->workspace);
  });
}
