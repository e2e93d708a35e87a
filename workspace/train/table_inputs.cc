#include "doppio/workspace/train/table_inputs.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/io/mapped_npy.h"
#include "doppio/workspace/io/table_path.h"
#include "doppio/workspace/train/input_forms.h"

namespace doppio::train {
namespace {

std::string NotesBlob(const std::string& input) {
  return std::string(io::kColumnNotesPrefix) + input;
}

// The blobs of the data, each in its one form.
std::vector<InputForms> GivenForms(const Dataset& data, int64_t rows) {
  std::vector<InputForms> forms;
  const auto add = [&](const std::string& name, const TensorType& type) {
    if (type.shape.rank() > 0)
      forms.push_back({name, {{type.dtype, type.shape.With(0, rows)}}});
  };
  for (const auto& [name, tensor] : data.tensors) add(name, tensor.type());
  for (const TensorFile& file : data.files) {
    if (IsArchive(file.path)) {
      for (const auto& [name, tensor] : ReadTensors(file.path))
        add(name, tensor.type());
    } else {
      const auto mapped = io::MappedNpy::Open(file.path);
      add(file.BlobName(),
          mapped ? mapped->type() : ReadTensor(file.path).type());
    }
  }
  return forms;
}

bool ReadsAny(const Node& node, const std::vector<bool>& marked) {
  return std::ranges::any_of(node.inputs,
                             [&](Value x) { return x && marked[x.id]; });
}

// The first value that meets the labels, and is computed without them.
Value ScoresFor(const Graph& graph, Value labels) {
  const std::vector<bool> labelled =
      Descendants(graph, {labels}, Edges::kElements);
  const std::vector<int> producers = Producers(graph);
  for (const Node& node : graph.nodes) {
    if (!ReadsAny(node, labelled)) continue;
    for (const Value x : node.inputs) {
      if (x && !labelled[x.id] && producers[x.id] >= 0 &&
          !graph.nodes[producers[x.id]].inputs.empty())
        return x;
    }
  }
  return {};
}

// Whether the loss takes one score for a logit, and not for a probability.
bool AreLogits(const Graph& graph, Value scores) {
  const std::vector<bool> scored =
      Descendants(graph, {scores}, Edges::kElements);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.type().ends_with("WithLogits") && ReadsAny(node, scored);
  });
}

}  // namespace

std::optional<io::ColumnNotes> NotesOf(const Workspace& workspace,
                                       const std::string& input) {
  const std::string blob = NotesBlob(input);
  if (!workspace.Has(blob)) return {};
  return InContext(
      blob, [&] { return io::ColumnNotes::From(workspace.Fetch(blob)); });
}

TableInputs::TableInputs(const Workspace& workspace, const NetDef& net,
                         Dataset& data, TableOptions options)
    : workspace_(workspace), net_(net), options_(std::move(options)) {
  AddChosen(data.files);
  AddByHeader(data);
  if (inputs_.empty()) return;

  std::vector<std::string> names;
  for (const Input& input : inputs_) names.push_back(input.name);
  const int64_t rows = FixedBatchSize(net, names)
                           .value_or(std::min(options_.batch_size,
                                              inputs_[0].table->cells.rows()));
  std::vector<InputForms> forms = GivenForms(data, rows);
  const size_t first = forms.size();
  const auto place = [](const Input& input) {
    return fmt::format("{}, as \"{}\"", input.table->file, input.name);
  };
  for (const Input& input : inputs_) {
    InContext(place(input),
              [&] { forms.push_back({input.name, FormsOf(input, rows)}); });
  }
  ChooseForms(workspace, net, forms);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [name, choices, chosen] = forms[first + i];
    const TensorType& form = choices[chosen];
    data.tensors.emplace_back(name, InContext(place(inputs_[i]), [&] {
                                return Read(inputs_[i], form);
                              }));
  }
}

const TableInputs::Table& TableInputs::Open(const std::string& file) {
  for (const Table& table : tables_) {
    if (table.file == file) return table;
  }
  std::string bytes = io::ReadTableFile(file);
  InContext(file, [&] { tables_.emplace_back(file, std::move(bytes)); });
  return tables_.back();
}

void TableInputs::Add(const std::string& name, const Table& table,
                      io::NamedTable::Columns columns,
                      const std::string& type) {
  io::ColumnNotes notes = NotesOf(workspace_, name).value_or(io::ColumnNotes());
  std::vector<std::string> names;
  for (const size_t column : columns)
    names.push_back(table.cells.names()[column]);
  // The weights go by the order that they were trained in.
  if (names != notes.columns &&
      std::ranges::is_permutation(names, notes.columns)) {
    names = notes.columns;
    for (size_t i = 0; i < names.size(); ++i)
      columns[i] = table.cells.Find(names[i]);
  }
  if (!type.empty() || (options_.learns && names != notes.columns))
    notes.type = type;
  notes.columns = std::move(names);

  io::ColumnContent content = io::ContentOf(table.cells, columns);
  const std::string top(io::Trim(table.cells.Cell(0, columns[0])));
  if (notes.type == "text" ||
      (columns.size() == 1 && IsListed(notes.classes, top)))
    content.kind = io::ColumnContent::kText;
  if (content.kind != io::ColumnContent::kText) notes.classes.clear();
  inputs_.push_back({name, &table, std::move(columns), notes, content});
}

void TableInputs::AddChosen(std::vector<TensorFile>& files) {
  std::erase_if(files, [&](const TensorFile& file) {
    const io::TablePath path = io::ParseTablePath(file.path);
    if (!path.columns) return false;
    const Table& table = Open(path.file);
    InContext(path.file, [&] {
      Add(file.BlobName(), table, table.cells.Choose(*path.columns), path.type);
    });
    return true;
  });
}

void TableInputs::AddByHeader(Dataset& data) {
  const auto is_bare = [](const TensorFile& file) {
    return file.name.empty() && io::IsTable(file.path);
  };
  if (std::ranges::none_of(data.files, is_bare)) return;
  const std::vector<std::string> read = BlobsRead(net_);
  std::vector<std::string> wanted = read;
  for (const Input& input : inputs_) std::erase(wanted, input.name);
  for (const auto& [name, tensor] : data.tensors) std::erase(wanted, name);
  for (const TensorFile& file : data.files) {
    if (!IsArchive(file.path)) {
      std::erase(wanted, file.BlobName());
      continue;
    }
    for (const auto& [name, tensor] : ReadTensors(file.path))
      std::erase(wanted, name);
  }
  std::erase_if(wanted, [&](const std::string& name) {
    return workspace_.Has(name) && workspace_.GetBlob(name).is_parameter();
  });
  const auto is_fed = [&](const std::string& name) {
    return workspace_.Has(name);
  };

  std::vector<const Table*> used;
  std::erase_if(data.files, [&](const TensorFile& file) {
    if (!is_bare(file)) return false;
    const std::string stem = file.BlobName();
    const bool is_input = IsListed(read, stem);
    if (std::ranges::all_of(wanted, is_fed) &&
        (is_input || (wanted.empty() && options_.ids.empty())))
      return false;
    const Table& table = Open(file.path);
    // x.csv is all of x, but species.csv may have species among its columns.
    if (is_input && !table.cells.Has(stem)) return false;
    if (is_input) wanted.push_back(stem);
    InContext(file.path, [&] { AddByName(table, wanted); });
    used.push_back(&table);
    return true;
  });
  std::erase_if(wanted, is_fed);
  for (const Table* table : used)
    InContext(table->file, [&] { AddRest(*table, wanted); });
  DOPPIO_ENFORCE(used.empty() || wanted.empty(), ErrorCode::kNotFound,
                 "{}: no column or weight has the name of the net's {} \"{}\" "
                 "(the header has {}){}"
                 "\nNAME=FILE[first:last] chooses an input's columns, and "
                 "NAME=FILE gives it the whole table. {}",
                 used[0]->file, wanted.size() == 1 ? "input" : "inputs",
                 Join(wanted, "\", \""), io::FirstFew(used[0]->cells.names()),
                 Suggestion(wanted.back(), used[0]->cells.names()),
                 options_.advice);
}

// An input takes the columns that it was trained on, or else that of its name.
void TableInputs::AddByName(const Table& table,
                            std::vector<std::string>& wanted) {
  const auto has = [&](const std::string& name) {
    return table.cells.Has(name);
  };
  std::erase_if(wanted, [&](const std::string& name) {
    const std::optional<io::ColumnNotes> notes = NotesOf(workspace_, name);
    io::NamedTable::Columns columns;
    if (notes && std::ranges::any_of(notes->columns, has)) {
      for (const std::string& column : notes->columns)
        columns.push_back(table.cells.Find(column));
    } else if (has(name)) {
      columns = {table.cells.Find(name)};
    } else {
      return false;
    }
    Add(name, table, std::move(columns), "");
    return true;
  });
}

// If one input is left, it takes the columns that are.
void TableInputs::AddRest(const Table& table,
                          std::vector<std::string>& missing) {
  const std::vector<std::string>& names = table.cells.names();
  // A row of numbers is no header, and would be lost.
  if (missing.size() != 1 || std::ranges::all_of(names, io::IsNumber)) return;
  if (const auto notes = NotesOf(workspace_, missing[0])) {
    if (!options_.learns || notes->columns == missing) return;
  }
  io::NamedTable::Columns rest;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto takes = [&](const Input& input) {
      return input.table == &table && std::ranges::count(input.columns, i) > 0;
    };
    if (!names[i].empty() && !IsId(names[i]) &&
        std::ranges::none_of(inputs_, takes))
      rest.push_back(i);
  }
  if (rest.empty()) return;
  Add(missing[0], table, std::move(rest), "");
  missing.clear();
}

bool TableInputs::Supplies(const std::string& input) const {
  return std::ranges::count(inputs_, input, &Input::name) > 0;
}

bool TableInputs::IsId(const std::string& column) const {
  if (!options_.ids.empty()) return IsListed(options_.ids, column);
  return column == "id" || column == "Id" || column == "ID";
}

std::vector<TableInputs::Column> TableInputs::Ids() const {
  std::vector<Column> columns;
  std::vector<std::string> found, all;
  for (const Table& table : tables_) {
    for (const std::string& name : table.cells.names()) {
      all.push_back(name);
      if (!IsId(name) || IsListed(found, name)) continue;
      found.push_back(name);
      columns.push_back({&table, InContext(table.file, [&] {
                           return table.cells.Find(name);
                         })});
    }
  }
  for (const std::string& name : options_.ids) {
    DOPPIO_ENFORCE(IsListed(found, name), ErrorCode::kNotFound,
                   "the data has no id \"{}\" (its columns are {}){}", name,
                   io::FirstFew(all), Suggestion(name, all));
  }
  return columns;
}

std::vector<TensorType> TableInputs::FormsOf(const Input& input,
                                             int64_t rows) const {
  const int64_t width = std::ssize(input.columns);
  const auto kind = input.content.kind;
  DOPPIO_ENFORCE(kind != io::ColumnContent::kText || width == 1,
                 "only a single column can be text, not {}", width);
  const std::optional<DType> stated = io::StatedType(input.notes.type);
  if (const Declaration* declared = DeclarationOf(net_, input.name)) {
    Shape shape = {rows};
    for (int i = 1; i < declared->dims_size(); ++i)
      shape = shape.Append(declared->dims(i) < 0 ? width : declared->dims(i));
    DOPPIO_ENFORCE(
        shape.size() == rows * width,
        "the net declares it as {}, but it gets {} columns: {}",
        OpenExtentsAsText({declared->dims().begin(), declared->dims().end()}),
        width, io::FirstFew(input.notes.columns));
    const DType dtype = FromDataType(declared->data_type());
    return {{stated.value_or(IsFloat(dtype) ? Widened(dtype) : dtype), shape}};
  }

  // A net with no float32 weights keeps all digits.
  const auto is_float32 = [&](const std::string& name) {
    const Blob* blob = workspace_.FindBlob(name);
    return blob && blob->is_tensor() &&
           Widened(blob->type().dtype) == DType::kFloat32;
  };
  std::vector<DType> dtypes = {DType::kFloat64, DType::kFloat32};
  double exact = 0x1p53;
  if (std::ranges::any_of(BlobsRead(net_), is_float32)) {
    std::swap(dtypes[0], dtypes[1]);
    exact = 0x1p24;
  }
  // Whole numbers are floats where they can be, or a quotient would truncate.
  if (kind != io::ColumnContent::kFractions) {
    const bool leads =
        kind == io::ColumnContent::kText || input.content.largest >= exact;
    dtypes.insert(leads ? dtypes.begin() : dtypes.end(), DType::kInt64);
  }
  if (stated) dtypes = {*stated};
  std::vector<TensorType> forms;
  for (const DType dtype : dtypes) {
    if (width == 1 && !IsFloat(dtype)) forms.push_back({dtype, {rows}});
    forms.push_back({dtype, {rows, width}});
    if (width == 1 && IsFloat(dtype)) forms.push_back({dtype, {rows}});
  }
  return forms;
}

Tensor TableInputs::Read(Input& input, const TensorType& form) const {
  const io::NamedTable& cells = input.table->cells;
  io::ColumnNotes& notes = input.notes;
  Tensor tensor;
  if (input.content.kind == io::ColumnContent::kText) {
    DOPPIO_ENFORCE(
        options_.learns || !notes.classes.empty(),
        "the column \"{}\" is text, and the model has no classes for it",
        notes.columns[0]);
    tensor = io::ColumnClasses(cells, input.columns[0], notes.classes,
                               {.may_add = options_.learns,
                                .takes_any_text = notes.type == "text"})
                 .Cast(form.dtype);
  } else {
    tensor = io::ColumnNumbers(cells, input.columns, form.dtype,
                               /*may_round=*/!notes.type.empty());
  }
  tensor.Reshape(form.shape.With(0, cells.rows()));
  return tensor;
}

std::vector<std::string> TableInputs::StoreNotes(
    Workspace& workspace, const NetWithLoss& objective) const {
  // Labels of another name may have been trained on before.
  if (Supplies(objective.labels))
    io::ForgetClasses(workspace, [&](const std::string& blob) {
      return blob == objective.scores;
    });
  std::vector<std::string> sentences;
  for (const Input& input : inputs_) {
    io::ColumnNotes notes = input.notes;
    std::string& sentence = sentences.emplace_back(
        fmt::format("\"{}\" takes {} from {}", input.name,
                    io::FirstFew(notes.columns), input.table->file));
    if (!notes.classes.empty()) {
      sentence += fmt::format(", with {} classes: {}", notes.classes.size(),
                              io::FirstFew(notes.classes));
      const Graph graph = ToGraph(net_, workspace.registry());
      const bool is_standard = input.name == objective.labels;
      const Value value = is_standard ? graph.Last(objective.scores)
                                      : ScoresFor(graph, graph.Fed(input.name));
      notes.scores = value ? graph.names[value.id] : "";
      const bool has_logits =
          is_standard ? objective.has_logits : AreLogits(graph, value);
      notes.threshold = has_logits ? 0 : 0.5;
    }
    workspace.Feed(NotesBlob(input.name), InContext(input.table->file, [&] {
                     return notes.ToTensor();
                   }));
  }
  return sentences;
}

}  // namespace doppio::train
