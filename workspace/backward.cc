#include "doppio/workspace/backward.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/workspace/graph/analysis.h"
#include "doppio/workspace/graph/graph.h"

namespace doppio {
namespace {

// A net that declares no outputs keeps every blob. So a value with no name
// takes that of one which has been read for the last time, and few are kept.
void ShareNamesOfTemporaries(Graph& graph) {
  std::vector<size_t> last_use(graph.num_values());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    for (const Values* side :
         {&graph.nodes[n].inputs, &graph.nodes[n].outputs}) {
      for (const Value value : *side) {
        if (value) last_use[value.id] = n;
      }
    }
  }
  const std::unordered_set<std::string> taken(graph.names.begin(),
                                              graph.names.end());
  std::vector<std::string> free;
  std::unordered_map<size_t, std::vector<std::string>> freed_after;
  int count = 0;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    for (const Value output : graph.nodes[n].outputs) {
      if (!output || !graph.names[output.id].empty()) continue;
      while (free.empty()) {
        std::string name = fmt::format("temporary/{}", ++count);
        if (!taken.contains(name)) free.push_back(std::move(name));
      }
      freed_after[last_use[output.id]].push_back(free.back());
      graph.names[output.id] = std::move(free.back());
      free.pop_back();
    }
    if (auto freed = freed_after.extract(n))
      std::ranges::move(freed.mapped(), std::back_inserter(free));
  }
}

using GradientNames = std::vector<GradientName>;

// A net to which derivatives are added.
class DerivedNet {
 public:
  DerivedNet(const NetDef& net, const Registry& registry)
      : net_(net), graph_(ToGraph(net, registry, mistakes_)) {
    for (const std::string& name : net.external_input()) graph_.Read(name);
  }

  Value Result(const std::string& name) {
    if (!graph_.Last(name)) {
      mistakes_.Add(fmt::format("the net has no blob \"{}\"{}", name,
                                Suggestion(name, graph_.names)),
                    ErrorCode::kNotFound);
    }
    return graph_.Last(name);
  }
  Values Results(const GradientNames& of) {
    Values results;
    for (const GradientName& result : of)
      results.push_back(Result(result.blob));
    return results;
  }
  Values Variables(const GradientNames& wrt) {
    Values variables;
    for (const GradientName& variable : wrt) {
      const Value last = Result(variable.blob), fed = graph_.Fed(variable.blob);
      variables.push_back(fed ? fed : last);
    }
    return variables;
  }

  // The blobs that the derivatives start from. With no name and no suffix,
  // there is none.
  Values Seeds(const GradientNames& blobs, std::string_view suffix) {
    Values seeds;
    for (const GradientName& blob : blobs) {
      const std::string name =
          suffix.empty() ? blob.gradient : NameFor(blob, suffix);
      if (!name.empty() && !graph_.Last(name)) new_inputs_.push_back(name);
      seeds.push_back(name.empty() ? Value() : graph_.Read(name));
    }
    return seeds;
  }

  // Names the derivatives, and throws all the mistakes so far.
  Graph& Begin(const GradientNames& blobs, std::string_view suffix) {
    std::set<std::string> taken;
    for (const GradientName& blob : blobs) {
      const std::string& name = names_.emplace_back(NameFor(blob, suffix));
      if (graph_.Last(name) || !taken.insert(name).second) {
        mistakes_.Add(fmt::format(
            "the name \"{}\" for the gradient of {} is taken; give it another",
            name, blob.blob));
      }
    }
    mistakes_.ThrowIfAny();
    // All that the net wrote it still writes.
    for (const Node& node : graph_.nodes)
      kept_.insert(kept_.end(), node.outputs.begin(), node.outputs.end());
    return graph_;
  }

  // A derivative that is none becomes zeros, in the shape of its `like`.
  NetDef Finish(const Values& derivatives, const Values& like) {
    for (size_t i = 0; i < derivatives.size(); ++i) {
      Value value = derivatives[i];
      if (!value) value = graph_.Op("FillLike", {like[i]});
      if (!graph_.names[value.id].empty()) value = graph_.Op("Copy", {value});
      graph_.names[value.id] = names_[i];
      kept_.push_back(value);
    }
    RemoveDeadNodes(graph_, kept_);
    if (net_.external_output().empty()) ShareNamesOfTemporaries(graph_);

    NetDef result = ToNetDef(graph_);
    // So that it is known for a backward pass, whatever its names and
    // operators.
    const std::set<std::string> names(names_.begin(), names_.end());
    for (OperatorDef& def : *result.mutable_op()) {
      for (const std::string& name : def.output()) {
        if (names.contains(name)) def.set_is_gradient_op(true);
      }
    }
    if (!net_.external_input().empty()) {
      for (const std::string& name : new_inputs_)
        result.add_external_input(name);
    }
    if (!net_.external_output().empty()) {
      for (const std::string& name : names_) result.add_external_output(name);
    }
    return result;
  }

 private:
  static std::string NameFor(const GradientName& wanted,
                             std::string_view suffix) {
    return wanted.gradient.empty() ? std::string(wanted.blob).append(suffix)
                                   : wanted.gradient;
  }

  const NetDef& net_;
  Mistakes mistakes_;
  Graph graph_;
  std::vector<std::string> new_inputs_, names_;
  Values kept_;
};

// Of the sum of `of`, with zeros where it does not depend on a variable.
Values DenseGradients(Graph& graph, Value of, const Values& variables) {
  Values gradients = Differentiate(graph, {of}, {}, variables);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = graph.Op("FillLike", {variables[i]});
  }
  return gradients;
}

}  // namespace

NetDef WithBackwardPass(const NetDef& net, const GradientNames& of,
                        const GradientNames& wrt, const Registry& registry) {
  DerivedNet d(net, registry);
  const Values results = d.Results(of), variables = d.Variables(wrt),
               seeds = d.Seeds(of, "");
  Graph& graph = d.Begin(wrt, "_grad");
  return d.Finish(Differentiate(graph, results, seeds, variables), variables);
}

NetDef WithJacobian(const NetDef& net, const std::string& of,
                    const GradientNames& wrt, const Registry& registry) {
  DerivedNet d(net, registry);
  const Value result = d.Result(of);
  const Values variables = d.Variables(wrt);
  Graph& graph = d.Begin(wrt, "_grad");
  return d.Finish(Jacobians(graph, result, variables), {});
}

NetDef WithForwardDerivative(const NetDef& net, const GradientNames& of,
                             const GradientNames& wrt,
                             const Registry& registry) {
  DerivedNet d(net, registry);
  const Values results = d.Results(of), variables = d.Variables(wrt),
               tangents = d.Seeds(wrt, "_tangent");
  Graph& graph = d.Begin(of, "_tangent");
  return d.Finish(DifferentiateForward(graph, results, variables, tangents),
                  results);
}

NetDef WithHessian(const NetDef& net, const std::string& of,
                   const GradientNames& wrt, const Registry& registry) {
  DerivedNet d(net, registry);
  const Value result = d.Result(of);
  const Values variables = d.Variables(wrt);
  Graph& graph = d.Begin(wrt, "_hessian");
  Values blocks = DenseGradients(graph, result, variables);
  for (size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = Jacobians(graph, blocks[i], {variables[i]})[0];
  return d.Finish(blocks, {});
}

NetDef WithHessianVectorProduct(const NetDef& net, const std::string& of,
                                const GradientNames& wrt,
                                const Registry& registry) {
  DerivedNet d(net, registry);
  const Value result = d.Result(of);
  const Values variables = d.Variables(wrt), vector = d.Seeds(wrt, "_tangent");
  GradientNames products = wrt;
  for (GradientName& product : products) product.gradient.clear();
  Graph& graph = d.Begin(products, "_hvp");
  // The Hessian is symmetric, so a second backward pass gives its product.
  const Values gradients = DenseGradients(graph, result, variables);
  return d.Finish(Differentiate(graph, gradients, vector, variables),
                  variables);
}

}  // namespace doppio
