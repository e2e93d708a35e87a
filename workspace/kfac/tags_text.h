// The layers and losses that K-FAC has found, as a table. It is inline because
// only the program and the Python package need it.

#ifndef DOPPIO_WORKSPACE_KFAC_TAGS_TEXT_H_
#define DOPPIO_WORKSPACE_KFAC_TAGS_TEXT_H_

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/kfac/tags.h"

namespace doppio {

// How the block's curvature is kept.
inline std::string FormOf(const CurvatureBlock& block) {
  if (!block.reason.empty()) return "diagonal, since " + block.reason;
  if (block.factors.empty()) return "diagonal";
  const auto factor = [&](int side) {
    return fmt::format("{}{}", block.factors[side],
                       block.is_diagonal[side] ? " (diagonal)" : "");
  };
  return fmt::format("factors {} and {}", factor(0), factor(1));
}

inline std::string TagsAsText(const TaggedNet& tagged) {
  size_t width = 0;
  for (const CurvatureBlock& block : tagged.blocks)
    width = std::max(width, Join(block.parameters).size());
  std::string text;
  for (const CurvatureBlock& block : tagged.blocks) {
    text += fmt::format(
        "{:{}}  {:15}  {}{}\n", Join(block.parameters), width,
        block.kind_name(), FormOf(block),
        block.pieces > 1 ? fmt::format(", in {} pieces", block.pieces) : "");
  }
  for (const OperatorDef& def : tagged.net.op()) {
    if (def.type() != "LossTag") continue;
    std::vector<std::string> settings;
    for (const Argument& arg : ArgumentsOf(def))
      settings.push_back(arg.name() + " " + arg.ToString());
    text += fmt::format("Loss on {}: {}\n", def.input(0), Join(settings));
  }
  if (!tagged.untagged_loss.empty())
    text += fmt::format("The loss has no tag: {}.\n", tagged.untagged_loss);
  return PrintableLines(text);
}

}  // namespace doppio

#endif  // DOPPIO_WORKSPACE_KFAC_TAGS_TEXT_H_
