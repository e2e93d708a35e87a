#include "doppio/workspace/train/predict.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/file.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/interrupt.h"
#include "doppio/workspace/io/paths.h"
#include "doppio/workspace/io/table_path.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/train/batches.h"
#include "doppio/workspace/train/input_forms.h"
#include "doppio/workspace/train/option_names.h"
#include "doppio/workspace/train/prediction_sink.h"
#include "doppio/workspace/train/probe.h"
#include "doppio/workspace/train/table_inputs.h"

namespace doppio {
namespace {

// The part of the inference form that the outputs need.
NetDef NetFor(const std::vector<std::string>& outputs, const NetDef& net,
              const Registry& registry) {
  Graph graph = ToGraph(InferenceForm(net, registry), registry);
  Values results;
  for (const std::string& name : outputs) {
    results.push_back(graph.Last(name));
    DOPPIO_ENFORCE(results.back(), ErrorCode::kNotFound,
                   "the net has no blob \"{}\"{}", name,
                   Suggestion(name, graph.names));
  }
  train::RemoveEffects(graph);
  // The probabilities that a loss gives on the side need no labels.
  const std::vector<bool> live = LiveValues(graph, results, Edges::kAll);
  ExpandNodes(graph, [&](const Node& node) {
    if (!node.is_original || node.control) return false;
    for (size_t i = 1; i < node.schema().outputs.size(); ++i) {
      if (node.schema().outputs[i].aggregation) {
        return i >= node.outputs.size() || !node.outputs[i] ||
               !live[node.outputs[i].id];
      }
    }
    return false;
  });
  RemoveDeadNodes(graph, results);
  NetDef needed = ToNetDef(graph);
  needed.clear_external_input();
  needed.clear_external_output();
  *needed.mutable_declaration() = net.declaration();
  return needed;
}

bool Writes(const NetDef& net, const std::string& blob) {
  return std::ranges::any_of(net.op(), [&](const OperatorDef& op) {
    return std::ranges::count(op.output(), blob) > 0;
  });
}

// The likeliest class of each row, or nothing if these are not its scores.
std::vector<std::string> ClassesOf(const Tensor& scores,
                                   const io::ColumnNotes& notes, int64_t rows) {
  const int64_t classes = std::ssize(notes.classes),
                width = scores.shape().From(1).size();
  const bool is_binary = width == 1 && classes == 2;
  if (width < classes && !is_binary) return {};
  const Tensor numbers = scores.Cast(DType::kFloat64);
  std::vector<std::string> names;
  for (const double* row = numbers.data<double>(); std::ssize(names) < rows;
       row += width) {
    const double* best = std::max_element(row, row + std::min(width, classes));
    // An empty cell is no prediction, where the first class would pass for one.
    names.push_back(
        std::isnan(*best)
            ? ""
            : notes.classes[is_binary ? *row > notes.threshold : best - row]);
  }
  return names;
}

// One call of Predict.
class PredictRun {
 public:
  PredictRun(const Workspace& weights, const NetDef& net,
             PredictOptions options)
      : weights_(weights), options_(std::move(options)) {
    if (!options_.option_name) options_.option_name = InBackticks;
    for (const std::string& name : options_.net.outputs) {
      if (!IsListed(outputs_, name)) outputs_.push_back(name);
    }
    if (outputs_.empty()) outputs_ = DefaultOutputs(net);
    CheckOptions();
    net_ = NetFor(outputs_, net, weights.registry());
    inputs_ = BlobsRead(net_);
    for (const std::string& name : outputs_) {
      if (!Writes(net_, name)) inputs_.push_back(name);
    }
    options_.net.outputs = outputs_;
    InContext(options_.option_name("data"), [&] { OpenData(); });
    ChooseBatchSize();
  }

  Predictions Run() {
    return train::Deliver(
        options_, batches_->rows(),
        [&](const train::AppendBatch& append) { RunBatches(append); });
  }

 private:
  bool is_npy() const { return Extension(options_.output) == ".npy"; }

  void CheckOptions() const {
    const auto& name = options_.option_name;
    DOPPIO_ENFORCE(!options_.data.empty(), "{} is needed", name("data"));
    DOPPIO_ENFORCE(options_.batch_size > 0, "{} must be at least 1, got {}",
                   name("batch_size"), options_.batch_size);
    DOPPIO_ENFORCE(!outputs_.empty(), "the net has no outputs; give {}",
                   name("outputs"));
    if (options_.output.empty()) return;
    train::CheckPredictionFormat(options_.output);
    DOPPIO_ENFORCE(!is_npy() || (outputs_.size() == 1 && options_.ids.empty()),
                   "{} can hold one tensor and no ids, but the outputs are {}; "
                   "use .npz, .csv or {}",
                   options_.output, Join(outputs_), name("outputs"));
    std::vector<io::FileRole> inputs;
    for (const TensorFile& file : options_.data.files)
      inputs.push_back({name("data"), file.path});
    io::EnforceSafeOutputs({{name("output"), options_.output}}, inputs);
  }

  // Keeps what the outputs and the ids need. Returns the names of the rest.
  std::vector<std::string> DropUnneededData() {
    Dataset& data = options_.data;
    std::vector<std::string> dropped;
    const auto drops = [&](const std::string& name) {
      if (IsListed(options_.ids, name)) {
        id_blobs_.push_back(name);
      } else if (!IsListed(inputs_, name)) {
        dropped.push_back(name);
        return true;
      }
      return false;
    };
    std::erase_if(data.files, [&](const TensorFile& file) {
      FileSize(io::ParseTablePath(file.path).file);  // It must exist.
      if (file.name.empty() && io::IsTable(file.path)) return false;
      if (!IsArchive(file.path)) return drops(file.BlobName());
      for (auto& entry : ReadTensors(file.path))
        data.tensors.push_back(std::move(entry));
      return true;
    });
    std::erase_if(data.tensors,
                  [&](const auto& entry) { return drops(entry.first); });
    return dropped;
  }

  void OpenData() {
    Dataset& data = options_.data;
    const std::vector<std::string> dropped = DropUnneededData();
    std::vector<std::string> id_columns = options_.ids;
    for (const std::string& name : id_blobs_) std::erase(id_columns, name);
    tables_.emplace(weights_, net_, data,
                    train::TableOptions{.ids = id_columns,
                                        .batch_size = options_.batch_size,
                                        .advice = FetchAdvice()});
    const bool holds_text = !IsArchive(options_.output) && !is_npy();
    if (holds_text || !id_columns.empty()) id_columns_ = tables_->Ids();
    if (holds_text) FindLabels();
    DOPPIO_ENFORCE(id_columns.empty() || holds_text,
                   "the id \"{0}\" is text, which {1} cannot hold; write a "
                   ".csv, or give it as {0}=FILE[{0}]",
                   id_columns[0], options_.output);
    std::erase_if(data.files, [&](const TensorFile& file) {
      return !IsListed(inputs_, file.BlobName()) &&
             !IsListed(id_blobs_, file.BlobName());
    });

    std::vector<std::string> given;
    for (const TensorFile& file : data.files) given.push_back(file.BlobName());
    for (const auto& [name, tensor] : data.tensors) given.push_back(name);
    for (const std::string& name : inputs_) {
      DOPPIO_ENFORCE(IsListed(given, name) || weights_.Has(name),
                     ErrorCode::kNotFound,
                     "neither the data nor the weights have \"{}\"{}\n{}", name,
                     Suggestion(name, dropped), FetchAdvice());
    }
    DOPPIO_ENFORCE(!given.empty(), ErrorCode::kNotFound,
                   "the outputs do not depend on the data, which has {}",
                   io::FirstFew(dropped));
    batches_ = Batches::Open(data.files, 1, {}, std::move(data.tensors));
    for (const auto& [table, index] : id_columns_) {
      DOPPIO_ENFORCE(table->cells.rows() == batches_->rows(),
                     "{} has {} rows of ids, but the data has {}", table->file,
                     table->cells.rows(), batches_->rows());
    }
  }

  std::string FetchAdvice() const {
    return fmt::format("The outputs are {}; {} chooses others.",
                       io::FirstFew(outputs_), options_.option_name("outputs"));
  }

  // The labels whose scores are on the way to the outputs.
  void FindLabels() {
    for (const std::string& blob : weights_.Names()) {
      if (!blob.starts_with(io::kColumnNotesPrefix)) continue;
      const std::string name = blob.substr(io::kColumnNotesPrefix.size());
      io::ColumnNotes notes = *train::NotesOf(weights_, name);
      if (notes.classes.empty() || IsListed(inputs_, name) ||
          !Writes(net_, notes.scores))
        continue;
      if (!IsListed(options_.net.outputs, notes.scores))
        options_.net.outputs.push_back(notes.scores);
      labels_.push_back(std::move(notes));
    }
  }

  // At one size alone, a mean over 3 columns could pass for 3 rows.
  void ChooseBatchSize() {
    const auto fixed = train::FixedBatchSize(net_, batches_->names());
    size_ = fixed.value_or(std::min(options_.batch_size, batches_->rows()));
    pads_ = fixed.has_value();
    if (pads_) return;
    const std::vector<int64_t> rows(size_ == 2 ? 3 : 2);
    Workspace probe(&weights_);
    batches_->FeedRows(rows, probe);
    try {
      probe.Run(net_, options_.net);
    } catch (const Error&) {
      // Either the size is built into the net, or a batch will fail likewise.
      size_ = std::min(options_.batch_size,
                       std::max(batches_->rows(), kMostPadded));
      pads_ = true;
      return;
    }
    for (const std::string& name : options_.net.outputs)
      FetchRows(probe, name, std::ssize(rows));
  }

  Tensor FetchRows(const Workspace& workspace, const std::string& name,
                   int64_t rows) {
    Tensor tensor = workspace.Fetch(name);
    const Shape& shape = tensor.shape();
    DOPPIO_ENFORCE(shape.rank() > 0 && shape[0] == rows,
                   "\"{}\" is {} for a batch of {}, so it has no row for each "
                   "row of the data; choose outputs that do with {}",
                   name, shape, rows, options_.option_name("outputs"));
    const TensorType row = {tensor.dtype(), shape.From(1)};
    const TensorType& earlier = row_types_.emplace(name, row).first->second;
    DOPPIO_ENFORCE(row == earlier,
                   "\"{}\" has rows of {} in one batch and of {} in another, "
                   "which cannot be joined",
                   name, earlier.ToString(), row.ToString());
    return tensor;
  }

  std::vector<train::PredictedField> FieldsOf(const Workspace& workspace,
                                              int64_t first, int64_t count,
                                              int64_t fed) {
    std::vector<train::PredictedField> fields;
    for (const auto& [table, index] : id_columns_) {
      fields.push_back({table->cells.names()[index]});
      for (int64_t row = first; row < first + count; ++row)
        fields.back().text.emplace_back(table->cells.Cell(row, index));
    }
    for (const std::string& name : id_blobs_) {
      if (!IsListed(outputs_, name))
        fields.push_back({name, {}, FetchRows(workspace, name, fed)});
    }
    for (const io::ColumnNotes& notes : labels_) {
      fields.push_back(
          {notes.columns[0],
           ClassesOf(FetchRows(workspace, notes.scores, fed), notes, count)});
      if (fields.back().text.empty()) fields.pop_back();
    }
    for (const std::string& name : outputs_) {
      fields.push_back({name, {}, FetchRows(workspace, name, fed)});
      const Shape row = fields.back().tensor.shape().From(1);
      if (labels_.size() == 1 && row == Shape{std::ssize(labels_[0].classes)})
        fields.back().classes = labels_[0].classes;
    }
    return fields;
  }

  void RunBatches(const train::AppendBatch& append) {
    constexpr int64_t kMostMappedBytes = 8 << 20;
    Workspace workspace(&weights_);
    Net net(workspace, net_, options_.net);
    const int64_t all = batches_->rows();
    const std::vector<std::string> names = batches_->names();
    std::vector<int64_t> rows;
    for (int64_t first = 0, bytes = 0; first < all; first += size_) {
      InterruptHook::Poll();
      const int64_t count = std::min(size_, all - first);
      rows.resize(count);
      std::iota(rows.begin(), rows.end(), first);
      // One row alone would lose its axis in a Squeeze.
      if (pads_ || count == 1)
        rows.resize(pads_ ? size_ : std::min<int64_t>(size_, 2), first);
      batches_->FeedRows(rows, workspace);
      for (const std::string& name : names)
        bytes += workspace.Get(name).bytes();
      if (bytes > kMostMappedBytes) {
        batches_->ReleasePages();
        bytes = 0;
      }
      try {
        net.Run();
      } catch (Error& error) {
        error.AddContext(
            fmt::format("rows {} to {}", first + 1, first + count));
        throw;
      }
      append(FieldsOf(workspace, first, count, std::ssize(rows)), count);
      if (options_.on_batch) options_.on_batch(first + count, all);
    }
  }

  // More is not a size that a net has built in, but a wish for one batch.
  static constexpr int64_t kMostPadded = 1024;

  const Workspace& weights_;
  PredictOptions options_;
  NetDef net_;
  std::vector<std::string> inputs_, outputs_, id_blobs_;
  std::optional<train::TableInputs> tables_;
  std::vector<train::TableInputs::Column> id_columns_;
  std::optional<Batches> batches_;
  std::vector<io::ColumnNotes> labels_;
  std::map<std::string, TensorType> row_types_;
  int64_t size_ = 0;
  bool pads_ = false;  // Whether the last batch is filled up to that size.
};

}  // namespace

Predictions Predict(const Workspace& workspace, const NetDef& net,
                    PredictOptions options) {
  return PredictRun(workspace, net, std::move(options)).Run();
}

}  // namespace doppio
