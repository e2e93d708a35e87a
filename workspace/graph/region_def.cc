// Regions from and to the nets among an operator's arguments.
//
// A net comes in one of two forms. A body (`body`, `then_body`, `else_body`)
// lists its ports, and what it writes is its own. Caffe2's nets (`loop_net`,
// `cond_net`, `then_net`, `else_net`) write the enclosing net's blobs. Either
// may read those. Regions are always written as bodies that list all they read.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/defs.h"
#include "doppio/workspace/graph/net_def.h"

namespace doppio {
namespace {

using BlobNames = std::vector<std::string>;
using SharedNet = std::shared_ptr<const NetDef>;

class RegionReader {
 public:
  RegionReader(Graph& graph, Node& node, BlobNames outputs,
               const IsDefined& outside, Mistakes& mistakes)
      : graph_(graph),
        node_(node),
        outputs_(std::move(outputs)),
        is_defined_([&](const std::string& name) {
          if (graph.Last(name)) return true;
          return outside ? outside(name)
                         : std::ranges::count(graph.source->external_input(),
                                              name) > 0;
        }),
        is_outermost_(!outside),
        mistakes_(mistakes) {}

  BlobNames Read() && {
    try {
      if (node_.type() == "If") {
        ReadIf();
      } else {
        ReadLoop();
      }
      CaptureTheRest();
      if (!mistakes_.empty()) return outputs_;
      // Nobody would write it if it were to be dropped.
      flow_.has_effects = std::ranges::all_of(outputs_, &std::string::empty);
      flow_.keeps_outputs =
          is_outermost_ && (Net("then_net") || Net("loop_net"));
      const bool is_original = node_.is_original;
      node_ = ControlNode(std::move(flow_), node_.inputs, {}, node_.origin);
      node_.is_original = is_original;
    } catch (const Error& error) {
      mistakes_.Add(error);
    }
    return outputs_;
  }

 private:
  SharedNet Net(std::string_view name) const {
    const Argument* argument = node_.args.Find(name);
    return argument ? argument->net() : nullptr;
  }

  Region& AddRegion(std::string name, SharedNet net) {
    return flow_.regions.emplace_back(
        Region{Graph(*graph_.registry, std::move(net)), {}, {}, name});
  }

  void ReadNodes(Region& region) {
    Mistakes inner;
    ReadOperators(region.graph, is_defined_, inner);
    for (const Error& error : inner.errors()) mistakes_.Add(region.name, error);
  }

  // Its external_input stands for the node's inputs from `first_input` on.
  void ReadBody(const std::string& name, int first_input) {
    DOPPIO_ENFORCE(Net(name), "argument {} is missing", name);
    Region& region = AddRegion(name, Net(name));
    const NetDef& net = *region.graph.source;
    const int64_t given = std::ssize(node_.inputs) - first_input;
    DOPPIO_ENFORCE(net.external_input_size() == given,
                   "{} has {} external_input, but is given {} inputs", name,
                   net.external_input_size(), given);
    DOPPIO_ENFORCE(net.external_output_size() == std::ssize(outputs_),
                   "{} has {} external_output, but the operator has {} "
                   "outputs; an output that is not wanted is written \"\"",
                   name, net.external_output_size(), outputs_.size());
    if (first_input > 0) region.inputs.push_back(region.graph.NewValue());
    for (const std::string& input : net.external_input()) {
      DOPPIO_ENFORCE(!input.empty() && !region.graph.Fed(input),
                     "{} must give each external_input a name of its own, "
                     "got \"{}\"",
                     name, input);
      region.inputs.push_back(region.graph.Read(input));
    }
    ReadNodes(region);
    for (const std::string& output : net.external_output()) {
      DOPPIO_ENFORCE(!output.empty() || !flow_.is_loop(),
                     "{} has an external_output with no name", name);
      region.outputs.push_back(output.empty() ? Value()
                                              : region.graph.Read(output));
    }
  }

  // In the order of their names.
  BlobNames Written() const {
    std::set<std::string> written(outputs_.begin(), outputs_.end());
    for (const Region& region : flow_.regions) {
      for (const auto& [name, value] : region.graph.last) {
        if (region.graph.Fed(name) != value) written.insert(name);
      }
    }
    written.erase("");
    return {written.begin(), written.end()};
  }

  // Whether a blob is known to hold something before the operator runs.
  bool ExistsBefore(const std::string& name) const {
    return is_defined_(name) ||
           std::ranges::any_of(flow_.regions, [&](const Region& region) {
             return static_cast<bool>(region.graph.Fed(name));
           });
  }

  void ReadIf() {
    flow_.kind = ControlFlow::Kind::kIf;
    if (Net("then_body") || Net("else_body")) {
      DOPPIO_ENFORCE(!Net("then_net") && !Net("else_net"),
                     "it takes then_net and else_net, or then_body and "
                     "else_body, but not some of each");
      ReadBody("then_body", 1);
      ReadBody("else_body", 1);
      return EnforceInputsFrom(0);
    }
    DOPPIO_ENFORCE(Net("then_net"), "argument then_net is missing");
    node_.inputs.resize(1);
    for (const char* name : {"then_net", "else_net"}) {
      Region& region = AddRegion(name, Net(name));
      region.inputs.push_back(region.graph.NewValue());
      ReadNodes(region);
    }
    outputs_ = Written();
    for (const std::string& name : outputs_) {
      const bool exists = ExistsBefore(name);
      for (Region& region : flow_.regions) {
        region.outputs.push_back(exists ? region.graph.Read(name)
                                        : region.graph.Last(name));
      }
    }
  }

  void ReadLoop() {
    const bool is_scan = node_.type() == "Scan";
    flow_.kind = is_scan ? ControlFlow::Kind::kScan : ControlFlow::Kind::kWhile;
    if (!is_scan && !Net("body")) return ReadLoopNet();
    DOPPIO_ENFORCE(!Net("loop_net") && !Net("cond_net"),
                   "with a body it takes neither loop_net nor cond_net");
    const int64_t given = std::ssize(node_.inputs), least = is_scan ? 0 : 1,
                  carried = node_.Int("num_carried"),
                  captured = is_scan ? node_.Int("num_captured") : 0;
    DOPPIO_ENFORCE(
        carried >= least && carried <= std::min(given, std::ssize(outputs_)),
        "num_carried is {}, but must be at least {}, and at most the numbers "
        "of inputs and outputs, which are {} and {}",
        carried, least, given, outputs_.size());
    flow_.num_carried = static_cast<int>(carried);
    flow_.is_ragged = node_.Int("ragged") != 0;
    if (is_scan) {
      DOPPIO_ENFORCE(captured >= 0 && captured < given - carried,
                     "it needs a sequence to scan, but of its {} inputs {} are "
                     "carried and {} captured",
                     given, carried, captured);
      flow_.num_scanned = static_cast<int>(given - carried - captured);
      flow_.reverse = node_.Int("reverse") != 0;
      flow_.checkpoint_every = node_.Int("checkpoint_every");
      DOPPIO_ENFORCE(flow_.checkpoint_every >= 0,
                     "checkpoint_every must not be negative, got {}",
                     flow_.checkpoint_every);
    }
    ReadBody("body", 0);
    EnforceInputsFrom(is_scan ? 0 : flow_.num_carried);
  }

  // It carries all that its nets write.
  void ReadLoopNet() {
    DOPPIO_ENFORCE(Net("loop_net"), "argument loop_net is missing");
    node_.inputs.resize(1);
    DOPPIO_ENFORCE(node_.inputs[0], "input condition is missing");
    std::string condition = graph_.names[node_.inputs[0].id];
    if (Net("cond_net")) {
      // A round is cond_net, and then loop_net if the condition holds.
      auto round = std::make_shared<NetDef>(*Net("cond_net"));
      const std::string goes_on = "doppio/goes_on/" + condition;
      *round->add_op() = MakeOperator("Copy", {condition}, {goes_on});
      *round->add_op() =
          MakeOperator("If", {condition}, {}, {{"then_net", Net("loop_net")}});
      AddRegion("cond_net and loop_net", std::move(round));
      condition = goes_on;
      node_.inputs[0] = {};
    } else {
      AddRegion("loop_net", Net("loop_net"));
    }
    Region& body = flow_.regions[0];
    ReadNodes(body);

    BlobNames carried = Written();
    const bool gives_condition =
        std::erase(carried, condition) > 0 && node_.inputs[0];
    outputs_ = {gives_condition ? condition : ""};
    for (const std::string& name : carried) {
      node_.inputs.push_back(ExistsBefore(name) ? graph_.Read(name) : Value());
      outputs_.push_back(name);
    }
    flow_.num_carried = static_cast<int>(outputs_.size());
    for (int i = 0; i < flow_.num_carried; ++i) {
      const std::string& name = i == 0 ? condition : outputs_[i];
      body.outputs.push_back(body.graph.Read(name));
      const Value before = body.graph.Fed(name);
      body.inputs.push_back(before ? before : body.graph.NewValue(name));
    }
  }

  void EnforceInputsFrom(size_t first) const {
    for (size_t i = first; i < node_.inputs.size(); ++i)
      DOPPIO_ENFORCE(node_.inputs[i], "input {} is missing", i);
  }

  // What a region reads and has no port for is the enclosing net's.
  void CaptureTheRest() {
    NameTable ports;
    const auto num_listed = std::ssize(node_.inputs);
    for (Region& region : flow_.regions) {
      std::vector<bool> is_port(region.graph.num_values());
      for (const Value input : region.inputs) is_port[input.id] = true;
      for (const auto& [name, value] : region.graph.fed) {
        if (is_port[value.id]) continue;
        Value& port = ports[name];
        if (!port) {
          port = {static_cast<int>(node_.inputs.size())};
          node_.inputs.push_back(graph_.Read(name));
        }
        region.inputs.resize(node_.inputs.size());
        region.inputs[port.id] = value;
      }
    }
    for (Region& region : flow_.regions) {
      region.inputs.resize(node_.inputs.size());
      for (auto i = num_listed; i < std::ssize(region.inputs); ++i) {
        if (!region.inputs[i]) region.inputs[i] = region.graph.NewValue();
      }
    }
  }

  Graph& graph_;
  Node& node_;
  BlobNames outputs_;
  const IsDefined is_defined_;
  const bool is_outermost_;
  Mistakes& mistakes_;
  ControlFlow flow_ = {};
};

}  // namespace

std::vector<std::string> ReadRegions(Graph& graph, Node& node,
                                     std::vector<std::string> outputs,
                                     const IsDefined& outside,
                                     Mistakes& mistakes) {
  return RegionReader(graph, node, std::move(outputs), outside, mistakes)
      .Read();
}

Arguments ArgumentsOf(const ControlFlow& flow) {
  const auto net = [&](int region) {
    return std::make_shared<const NetDef>(
        ToNetDef(flow.regions[region], flow.is_loop() ? 0 : 1));
  };
  if (!flow.is_loop()) return {{"then_body", net(0)}, {"else_body", net(1)}};
  Arguments args = {{"num_carried", flow.num_carried}};
  const int64_t captured =
      std::ssize(flow.body().inputs) - flow.first_captured();
  if (flow.num_scanned > 0 && captured > 0)
    args.Set({"num_captured", captured});
  if (flow.reverse) args.Set({"reverse", 1});
  if (flow.checkpoint_every > 0)
    args.Set({"checkpoint_every", flow.checkpoint_every});
  if (flow.is_ragged) args.Set({"ragged", 1});
  args.Set({"body", net(0)});
  return args;
}

}  // namespace doppio
