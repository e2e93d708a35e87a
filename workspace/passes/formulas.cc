#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/workspace/passes/passes.h"

namespace doppio::passes {
namespace {

using kernels::Expression;

// Formulas that become one. It goes by the index of the last, whose outputs it
// has.
struct Group {
  std::vector<int> members;  // From the last to the first.
  int num_terms = 0;
  // The computed values of its full size that it reads.
  int num_held = 0;
};

// Goes backwards, so that each formula finds the groups of its readers.
class FormulaFusion {
 public:
  explicit FormulaFusion(Rewriter& graph)
      : graph_(graph),
        made_from_shapes_(graph.MadeFromShapes()),
        from_inputs_(graph.FromInputs()),
        groups_(graph.num_nodes()),
        reader_(graph.graph().num_values(), kNobody),
        held_by_(reader_.size(), kNobody),
        term_of_(reader_.size()) {}

  void Run() {
    for (int n = graph_.num_nodes(); n-- > 0;) {
      const int group =
          graph_.ExpressionOf(n) && IsWorthFusing(n) ? JoinGroup(n) : kSeveral;
      const Node& node = graph_.node(n);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.Reads(i)) Note(reader_[node.inputs[i].id], group);
      }
    }
    for (int n = 0; n < graph_.num_nodes(); ++n) {
      std::vector<int>& members = groups_[n].members;
      if (members.empty() || (members.size() == 1 && !HasPower(n))) continue;
      std::ranges::reverse(members);
      Node merged = Merged(members);
      for (const int member : members) graph_.Erase(member);
      graph_.MoveTo(n);
      graph_.Add(std::move(merged));
    }
  }

 private:
  static constexpr int kNobody = -1, kSeveral = -2;
  // Enough to hide memory traffic, and few enough to keep compiling linear.
  static constexpr int kMostTerms = 512;
  // The operands of a formula must all exist at once. A long sum is therefore
  // cut, so that each part frees its own.
  static constexpr int kMostHeld = 8;

  static void Note(int& known, int group) {
    if (group != kNobody)
      known = known == kNobody || known == group ? group : kSeveral;
  }

  unsigned LongAxesOf(int n) const {
    const auto is_wanted = [](Value output) { return output.id >= 0; };
    return graph_
        .pattern(*std::ranges::find_if(graph_.node(n).outputs, is_wanted))
        .long_axes;
  }

  // Other constants are better folded.
  bool IsWorthFusing(int n) const {
    return graph_.Computes(n) ||
           (LongAxesOf(n) != 0 &&
            std::ranges::all_of(graph_.node(n).outputs, [&](Value v) {
              return !v || made_from_shapes_[v.id];
            }));
  }

  bool IsHeld(Value value, int group) const {
    const unsigned long_axes = graph_.pattern(value).long_axes;
    return graph_.IsComputed(value) && long_axes != 0 &&
           long_axes == LongAxesOf(group);
  }

  // How many more values the group holds with node n in it.
  int MoreHeld(int n, int group) const {
    int more = 0;
    for (const Value input : graph_.node(n).inputs)
      more += held_by_[input.id] != group && IsHeld(input, group);
    for (const Value output : graph_.node(n).outputs)
      more -= output && held_by_[output.id] == group && IsHeld(output, group);
    return more;
  }

  std::string_view Refusal(int n, int group) {
    if (groups_[group].num_terms + graph_.ExpressionOf(n)->size() > kMostTerms)
      return "the formula would be too long";
    if (LongAxesOf(n) != 0 && LongAxesOf(n) != LongAxesOf(group))
      return "its result is broadcast, and would be computed many times";
    if (!graph_.OnSameDevice(n, group)) return "they are on different devices";
    const int more = MoreHeld(n, group);
    if (more > 0 && groups_[group].num_held + more > kMostHeld)
      return "too many operands would be held at once";
    return "";
  }

  // That of its readers if it can, and otherwise one of its own.
  int JoinGroup(int n) {
    int group = kNobody;
    for (const Value output : graph_.node(n).outputs) {
      if (output)
        Note(group, graph_.is_result(output) ? kSeveral : reader_[output.id]);
    }
    if (group >= 0) {
      const std::string_view refusal = Refusal(n, group);
      graph_.LogFusion(n, group, refusal);
      if (!refusal.empty()) group = kNobody;
    }
    // Its readers may count on a constant being folded, so it stays as it is.
    if (group < 0 && !graph_.Computes(n)) return kSeveral;
    if (group < 0) group = n;
    groups_[group].members.push_back(n);
    groups_[group].num_terms += graph_.ExpressionOf(n)->size();
    groups_[group].num_held += MoreHeld(n, group);
    for (const Value input : graph_.node(n).inputs) held_by_[input.id] = group;
    return group;
  }

  bool HasPower(int n) const {
    return graph_.node(n).Text("formula").find("pow(") !=
           std::string_view::npos;
  }

  // A number of the net's own goes into the text, where pow(x, 2) becomes a
  // product and the spellings of Gelu are known. Weights stay inputs, so that
  // new ones need no new graph.
  std::optional<double> Literal(Value input) {
    const ShapePattern& pattern = graph_.pattern(input);
    if (pattern.rank > 0 || !IsFloat(pattern.dtype) || from_inputs_[input.id])
      return std::nullopt;
    return graph_.NumberOf(input);
  }

  Node Merged(const std::vector<int>& members) {
    constexpr int kUnseen = -1, kInside = -2;
    Node merged = graph_.node(members.back());
    merged.inputs.clear();
    std::vector<std::pair<Value, double>> literals;
    bool is_computed = false;  // Then one input at least will stay.
    for (const int n : members) {
      for (const Value input : graph_.node(n).inputs) {
        term_of_[input.id] = kUnseen;
        is_computed |= !graph_.pattern(input).is_constant;
      }
    }
    for (const int n : members) {
      for (const Value input : graph_.node(n).inputs) {
        if (term_of_[input.id] != kUnseen) continue;
        if (const std::optional<double> number =
                is_computed ? Literal(input) : std::nullopt) {
          literals.emplace_back(input, *number);
          term_of_[input.id] = kInside;
          continue;
        }
        term_of_[input.id] = static_cast<int>(merged.inputs.size());
        merged.inputs.push_back(input);
      }
      for (const Value output : graph_.node(n).outputs) {
        if (output) term_of_[output.id] = kInside;
      }
    }
    Expression whole(static_cast<int>(merged.inputs.size()));
    for (const auto& [input, number] : literals)
      term_of_[input.id] = whole.Constant(number);
    std::vector<int> operands;
    for (const int n : members) {
      const Node& node = graph_.node(n);
      operands.clear();
      for (const Value input : node.inputs)
        operands.push_back(term_of_[input.id]);
      whole.results = whole.Inline(*graph_.ExpressionOf(n), operands);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i]) term_of_[node.outputs[i].id] = whole.results[i];
      }
    }
    merged.args = {{"formula", whole.ToString()}};
    return merged;
  }

  Rewriter& graph_;
  const std::vector<bool> made_from_shapes_, from_inputs_;
  std::vector<Group> groups_;
  // By value: the one group that reads it, the group that last counted it as
  // held, and its term in the formula being merged.
  std::vector<int> reader_, held_by_, term_of_;
};

}  // namespace

void FuseFormulas(Rewriter& graph) { FormulaFusion(graph).Run(); }

}  // namespace doppio::passes
