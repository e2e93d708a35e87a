// A net as a table and as a picture, neither of which runs it. These functions
// only read the workspace, so several threads may call them while nobody
// changes it. Their results refer to neither the net nor the workspace.

#ifndef DOPPIO_WORKSPACE_INSPECT_SUMMARY_H_
#define DOPPIO_WORKSPACE_INSPECT_SUMMARY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Types that stand in for blobs.
using NamedTypes = std::map<std::string, TensorType>;

struct DOPPIO_EXPORT Summary {
  // One use of a layer, or an operator that no layer wrote.
  struct Row {
    std::string name;
    std::string type;            // "Dense<float>", or the operator's.
    std::optional<Shape> shape;  // None if only a run can tell.
    int64_t parameters = 0;
    int64_t shared_parameters = 0;  // Those that an earlier row has counted.
    int64_t multiply_adds = 0;
    // If a device was asked about, those that would do the work.
    std::set<std::string> devices = {};
    // Of a Scan, a While or an If: the operators of its nets. Their work is
    // that of one step, and their parameters count in this row.
    std::vector<Row> inner = {};
  };

  std::string ToString() const;
  std::string ToJson() const;

  std::vector<Row> layers;
  // Without running statistics, and tables that no gradient reaches.
  int64_t parameters = 0;
  int64_t multiply_adds = 0;
  // The most that computed values take at once, before any fusion.
  int64_t peak_activation_bytes = 0;
};

// A blob that the net reads is looked for in `stand_ins`, then the workspace,
// then the inputs that the net declares. Throws if one is
// missing, or shapes do not fit.
DOPPIO_EXPORT Summary Summarize(const NetDef& net, const Workspace& workspace,
                                const NamedTypes& stand_ins = {},
                                const Device* device = nullptr);

// Graphviz's DOT. Edges that depend on a missing blob go without shapes.
DOPPIO_EXPORT std::string NetAsDot(const NetDef& net,
                                   const Workspace& workspace,
                                   const NamedTypes& stand_ins = {});

// Writes that to .dot or .gv, or to .svg by way of Graphviz's `dot`.
DOPPIO_EXPORT void WriteDrawing(const std::string& path,
                                const std::string& drawing);

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_INSPECT_SUMMARY_H_
