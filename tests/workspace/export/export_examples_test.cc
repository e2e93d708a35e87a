// Exports each example of every operator, imports it again, and compares.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/registry.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/draw.h"
#include "doppio/workspace/inference_form.h"
#include "doppio/workspace/load.h"
#include "doppio/workspace/transform/convert.h"

namespace doppio {
namespace {

using check::Subject;

enum class OpenAxes { kFixed, kOpenBatch, kAllOpen };

// An input that a shape rule reads becomes a weight, as it is in most nets.
std::string Exported(const check::Trial& trial, OpenAxes extents) {
  const Subject& subject = trial.subject;
  Workspace workspace;
  ExportOptions options = {.outputs = subject.output_names};
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    const Tensor& x = subject.inputs[i];
    ExportInput input = {subject.input_names[i],
                         x.dtype(),
                         {x.shape().begin(), x.shape().end()}};
    const size_t port =
        std::ranges::find(trial.input_at, i) - trial.input_at.begin();
    if (trial.kind->schema.input(port).Is(kValue) &&
        (extents != OpenAxes::kAllOpen || IsFloat(x.dtype()))) {
      workspace.FeedParameter(input.name, x);
      continue;
    }
    const bool is_list = x.shape().rank() < 2 && !IsFloat(x.dtype());
    if (extents == OpenAxes::kOpenBatch && i == 0 && x.shape().rank() > 1)
      input.extents[0] = -1;
    if (extents == OpenAxes::kAllOpen && !is_list && x.size() != 1)
      input.extents.assign(input.extents.size(), -1);
    options.inputs.push_back(input);
  }
  return ExportOnnxBytes(workspace, *subject.net, options);
}

check::Tensors RunImported(const std::string& bytes, const Subject& subject) {
  Workspace workspace;
  const NetDef net = LoadModelFromBytes(workspace, bytes);
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    if (!workspace.Has(subject.input_names[i]))
      workspace.Feed(subject.input_names[i], subject.inputs[i]);
  }
  workspace.Run(net, {.threads = 1});
  check::Tensors outputs;
  for (const std::string& name : net.external_output())
    outputs.push_back(workspace.Fetch(name));
  return outputs;
}

// Whether it was exported with fixed extents.
bool ExpectSameAfterExport(check::Trial trial) {
  Subject& subject = trial.subject;
  subject.net = std::make_shared<NetDef>(InferenceForm(*subject.net));
  check::Tensors expected;
  try {
    expected = check::Run(subject);
  } catch (const Error&) {
    return false;  // Only its training form has these outputs.
  }
  // Reshape reads a 0 otherwise if X is empty, which an open extent hides.
  const bool is_empty =
      std::ranges::count(subject.inputs, 0, &Tensor::size) > 0;
  for (const OpenAxes extents :
       {OpenAxes::kFixed, OpenAxes::kOpenBatch, OpenAxes::kAllOpen}) {
    if (is_empty && extents != OpenAxes::kFixed) break;
    std::string bytes;
    try {
      bytes = Exported(trial, extents);
    } catch (const Error& error) {
      if (extents == OpenAxes::kFixed) {
        EXPECT_THAT(error.what(), testing::HasSubstr("ONNX"))
            << trial.ToString();
      }
      return extents != OpenAxes::kFixed;
    }
    try {
      check::ComparerOf(subject).Expect(RunImported(bytes, subject), expected,
                                        "the net");
    } catch (const Error& error) {
      ADD_FAILURE() << trial.kind->schema.name << ", extents "
                    << static_cast<int>(extents) << ", " << trial.ToString()
                    << ": " << error.what();
      break;
    }
  }
  return true;
}

TEST(ExportExamples, GiveTheSameResultsWhenImportedAgain) {
  const Registry& registry = DefaultRegistry();
  std::set<std::string> exported;
  for (const std::string& name : registry.Names()) {
    const OperatorKind& kind = registry.Get(name);
    if (kind.schema.is_internal || kind.schema.has_effects) continue;
    std::map<std::pair<size_t, DType>, int> tried;
    for (const check::Recipe& recipe :
         check::RecipesFor(check::SourceOfExamples(registry, kind), 0, {})) {
      if (recipe.type == DType::kFloat64 || IsComplex(recipe.type)) continue;
      if (++tried[{recipe.example, recipe.type}] > 2) continue;
      for (const check::Trial& trial :
           check::TrialsFor(registry, kind, recipe)) {
        if (!trial.refusal.empty()) continue;
        if (ExpectSameAfterExport(trial)) exported.insert(name);
      }
    }
  }
  EXPECT_GE(exported.size(), 340);
}

}  // namespace
}  // namespace doppio
