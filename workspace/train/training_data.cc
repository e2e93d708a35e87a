#include "doppio/workspace/train/training_data.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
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

// A distance between the numbers of classes means nothing. Such a column is
// usually one of numbers with a unit.
void EnforceNoClassesAsTargets(const Workspace& workspace,
                               const NetWithLoss& objective,
                               const TableInputs& tables) {
  if (objective.labels.empty() || !objective.accuracy.empty() ||
      !tables.Supplies(objective.labels))
    return;
  const io::ColumnNotes notes = *NotesOf(workspace, objective.labels);
  DOPPIO_ENFORCE(notes.classes.empty(),
                 "this loss needs numbers, but the column \"{}\" is text: {}",
                 notes.columns[0], io::FirstFew(notes.classes));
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
      // One batch of all rows is the same in any order, and may be a series.
      const bool shuffles =
          learns && options.batch_size != FitOptions::kAllRows;
      Batches batches =
          OpenDataset(std::move(data), taken, options.batch_size,
                      shuffles ? std::optional(seed) : std::nullopt);
      if (!learns) return batches;
      tables.Ids();  // A misspelt one would be trained on.
      for (const std::string& sentence :
           tables.StoreNotes(workspace, objective))
        options.training.on_notice(sentence);
      EnforceNoClassesAsTargets(workspace, objective, tables);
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

NetDef WithEmptyCaches(const Workspace& workspace, NetDef net) {
  const auto batch =
      std::ranges::find_if(net.declaration(), [&](const Declaration& declared) {
        return declared.dims_size() > 0 && workspace.Has(declared.name());
      });
  if (batch == net.declaration().end()) return net;
  NetDef fills;
  for (const Declaration& declared : net.declaration()) {
    const std::string& name = declared.name();
    if (!name.starts_with("past") || workspace.Has(name) ||
        declared.dims_size() < 3 ||
        std::ranges::count(net.external_input(), name) == 0)
      continue;
    // [batch, heads, positions, features]
    std::vector<int64_t> row(declared.dims().begin() + 1,
                             declared.dims().end());
    if (std::ranges::count(row, -1) != 1) continue;
    std::ranges::replace(row, -1, 0);
    *fills.add_op() =
        MakeOperator("Shape", {batch->name()}, {name}, {{"axes", {0}}});
    *fills.add_op() =
        MakeOperator("ConstantFill", {name}, {name},
                     {{"input_as_shape", 1},
                      {"extra_shape", row},
                      {"dtype", FromDataType(declared.data_type())}});
  }
  fills.mutable_op()->MergeFrom(net.op());
  net.mutable_op()->Swap(fills.mutable_op());
  return net;
}

}  // namespace doppio::train
