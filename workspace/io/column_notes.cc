#include "doppio/workspace/io/column_notes.h"

#include <nlohmann/json.hpp>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::io {

ColumnNotes ColumnNotes::From(const Tensor& tensor) try {
  const auto fields = nlohmann::json::parse(std::string(NpyElements(tensor)));
  ColumnNotes notes;
  for (const auto& name : fields.at("columns")) notes.columns.push_back(name);
  for (const auto& name : fields.at("classes")) notes.classes.push_back(name);
  notes.type = fields.at("type");
  notes.scores = fields.at("scores");
  notes.threshold = fields.at("threshold");
  DOPPIO_ENFORCE(!notes.columns.empty(), "it names no columns");
  return notes;
} catch (const nlohmann::json::exception&) {
  Fail("this is not the JSON that names an input's columns and classes");
}

Tensor ColumnNotes::ToTensor() const try {
  nlohmann::json fields;
  fields["columns"] = columns;
  fields["classes"] = classes;
  fields["type"] = type;
  fields["scores"] = scores;
  fields["threshold"] = threshold;
  const std::string text = fields.dump();
  return Tensor::Of<uint8_t>({std::ssize(text)}, {text.begin(), text.end()});
} catch (const nlohmann::json::exception&) {
  Fail("a column's name or a class is not UTF-8; save the table as UTF-8 text");
}

void ForgetClasses(Workspace& workspace,
                   const std::function<bool(const std::string&)>& is_chosen) {
  for (const std::string& name : workspace.Names()) {
    if (!name.starts_with(kColumnNotesPrefix)) continue;
    const ColumnNotes notes = ColumnNotes::From(workspace.Fetch(name));
    if (is_chosen(notes.scores))
      workspace.Feed(name, ColumnNotes{notes.columns, notes.type}.ToTensor());
  }
}

}  // namespace doppio::io
