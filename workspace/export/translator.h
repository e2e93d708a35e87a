// Takes a graph's nodes through the tables of translations.

#ifndef DOPPIO_WORKSPACE_EXPORT_TRANSLATOR_H_
#define DOPPIO_WORKSPACE_EXPORT_TRANSLATOR_H_

#include <string>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/export/writer.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio::exporter {

// Expands the operators that have no translation, and drops all that `outputs`
// do not need, even if it has effects.
void ReduceToTranslations(Graph& graph, const Values& outputs);

// Writes such a graph, and returns its outputs. `values` holds those that are
// fed, by id. Adds a mistake for each operator that cannot be exported, and
// leaves null what depends on one.
Refs Translate(OnnxWriter& writer, Graph& graph, Refs values,
               const Values& outputs, Mistakes& mistakes);

// Writes a Scan, a While or an If, and returns its outputs. They are null if it
// has added mistakes.
Refs TranslateControlFlow(OnnxWriter& writer, const ControlFlow& flow,
                          const Refs& inputs, Mistakes& mistakes);

}  // namespace doppio::exporter

#endif  // DOPPIO_WORKSPACE_EXPORT_TRANSLATOR_H_
