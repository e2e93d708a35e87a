#include "doppio/cli/command.h"
#include "doppio/cli/outputs.h"
#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/io/json.h"
#include "doppio/workspace/kfac/tags.h"
#include "doppio/workspace/kfac/tags_text.h"

DECLARE_string(freeze);
DECLARE_string(train);

namespace doppio::cli {
namespace {

void PrintJson(const TaggedNet& tagged) {
  Json layers = Json::List();
  for (const CurvatureBlock& block : tagged.blocks) {
    Json layer = Json::Object()
                     .Set("kind", block.kind_name())
                     .Set("parameters", Json::ListOf(block.parameters));
    if (!block.factors.empty())
      layer.Set("factors", Json::ListOf(block.factors));
    if (block.pieces > 1) layer.Set("pieces", block.pieces);
    if (!block.reason.empty()) layer.Set("reason", block.reason);
    layers.Add(layer);
  }
  fmt::print("{}", Json::Object()
                       .Set("layers", layers)
                       .Set("loss_is_tagged", tagged.untagged_loss.empty())
                       .ToString());
}

int Tag(const Operands& operands) {
  DOPPIO_ENFORCE(!FLAGS_loss.empty(), "--loss is needed");
  CheckOutputs(operands[0], Content::kNet);
  Workspace workspace;
  const NetDef net = LoadModel(workspace, operands[0], LoadOptionsFromFlags());
  const TaggedNet tagged =
      TagNet(net, workspace, FLAGS_loss, SplitList(FLAGS_freeze),
             SplitList(FLAGS_train));
  if (!FLAGS_output.empty()) WriteNet(FLAGS_output, tagged.net);
  if (FLAGS_json) {
    PrintJson(tagged);
  } else {
    fmt::print("{}", TagsAsText(tagged));
  }
  return 0;
}

const Registration kTag({
    .name = "tag",
    .operands = "NET",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Finds the layers and losses that K-FAC works with.",
    .example =
        "doppio tag mlp.pbtxt --loss loss --params w.npz --input batch.npz",
    .flags = {"loss", "params", "init", "input: One batch.", "freeze", "train",
              "json", "output: Where the tagged net goes."},
    .run = Tag,
});

}  // namespace
}  // namespace doppio::cli
