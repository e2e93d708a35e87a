#include "doppio/workspace/train/training_data.h"

#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/train/table_inputs.h"

namespace doppio::train {
namespace {

Batches OpenDataset(Dataset data, const io::NetInputs& taken, int64_t size,
                    std::optional<int64_t> seed) {
  for (const auto& [name, tensor] : data.tensors) taken.EnforceTakesAny({name});
  std::vector<std::string> paths;
  for (const TensorFile& file : data.files) {
    paths.push_back(file.path);
    if (!IsArchive(file.path))
      InContext(file.path, [&] { taken.EnforceTakesAny({file.BlobName()}); });
  }
  Batches batches =
      Batches::Open(data.files, size, seed, std::move(data.tensors));
  InContext(paths.empty() ? "the tensors" : Join(paths, ","),
            [&] { taken.EnforceTakesAny(batches.names()); });
  batches.EnforceSameOnAllRanks();
  return batches;
}

}  // namespace

TrainingData OpenTrainingData(Workspace& workspace,
                              const NetWithLoss& objective,
                              const io::NetInputs& taken, FitOptions& options,
                              int64_t seed) {
  const auto open = [&](Dataset& data, bool learns) {
    return InContext(options.option_name(learns ? "data" : "validation"), [&] {
      const TableInputs tables(workspace, objective.net, data,
                               {learns, options.ids, options.batch_size});
      Batches batches =
          OpenDataset(std::move(data), taken, options.batch_size,
                      learns ? std::optional(seed) : std::nullopt);
      if (!learns) return batches;
      tables.Ids();  // A misspelt one would be trained on.
      for (const std::string& sentence :
           tables.StoreNotes(workspace, objective.labels, objective.scores))
        options.training.on_notice(sentence);
      return batches;
    });
  };
  TrainingData data = {open(options.data, /*learns=*/true)};
  if (!options.validation.empty()) {
    data.held_out = open(options.validation, /*learns=*/false);
  } else if (options.validation_split > 0) {
    data.held_out = InContext(options.option_name("validation_split"), [&] {
      return data.batches.Split(options.validation_split, seed);
    });
  }
  return data;
}

}  // namespace doppio::train
