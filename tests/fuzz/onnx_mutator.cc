// Changes to a parsed ONNX model. Most leave it nearly valid, so that it gets
// past the importer's first checks.

#include <algorithm>
#include <map>
#include <set>

#include "doppio/core/error.h"
#include "doppio/tests/fuzz/onnx_models.h"
#include "doppio/tests/fuzz/targets.h"
#include "doppio/workspace/onnx/functions.h"
#include "doppio/workspace/onnx/tensors.h"
#include "doppio/workspace/onnx/translate_node.h"

namespace doppio::fuzz {
namespace {

// Ways from x to a y much like it, of which the importer knows less or more.
constexpr const char* kDetours[] = {
    "Unsqueeze $x L1:0 >t; Squeeze $t >y",
    "Unsqueeze $x L1:0 >t; Squeeze $t l1:0 >y",
    "Slice $x L1:0 l1:9 >t; Squeeze $t >y",
    "Identity $x >t; Reshape $t l1:-1 >u; Squeeze $u >y",
    "Shape $x >s; Reshape $x $s >y",
    "Shape $x >s; Mul $s l1:1 >t; Expand $x $t >y",
    "Shape $x >y",
    "Slice $x L1:0 l1:2 >y",
    "Concat $x $x axis=0 >y",
    "Cast $x to=10 >t; CastLike $t $x >y",
    "SequenceConstruct $x $x >y",
    ("SplitToSequence $x l:1 axis=-1 >s; SequenceInsert $s $x >t; "
     "SequenceAt $t l:0 >y"),
    "SequenceConstruct $x $x >s; SequenceAt $s l:1 >y",
    "SplitToSequence $x keepdims=0 >s; SequenceAt $s L:-1 >y",
    "SplitToSequence $x L:2 >s; ConcatFromSequence $s axis=0 >y",
    ("SplitToSequence $x L2:1 >s; SequenceErase $s L:0 >t; "
     "ConcatFromSequence $t axis=0 new_axis=1 >y"),
    ("SequenceEmpty dtype=1 >s; SequenceInsert $s $x >t; "
     "SequenceLength $t >n; SequenceInsert $t $x $n >u; "
     "ConcatFromSequence $u axis=-1 >y"),
    ("SequenceConstruct $x >s; SequenceInsert $s $x l:0 >t; "
     "SequenceErase $t l:1 >u; ConcatFromSequence $u axis=-1 >y"),
    "Optional $x >t; OptionalGetElement $t >y"};

// Where a model's parts are, at any depth.
struct OnnxParts {
  void Add(file::Graph& graph) {
    graphs.push_back(&graph);
    for (auto* list : {graph.mutable_input(), graph.mutable_output(),
                       graph.mutable_value_info()}) {
      for (file::ValueInfo& info : *list) {
        (list == &graph.input() ? definitions : uses)
            .push_back(info.mutable_name());
        if (info.type().has_tensor_type())
          types.push_back(info.mutable_type()->mutable_tensor_type());
      }
    }
    for (file::Tensor& tensor : *graph.mutable_initializer()) {
      tensors.push_back(&tensor);
      definitions.push_back(tensor.mutable_name());
    }
    Add(*graph.mutable_node());
  }

  void Add(OnnxNodes& list) {
    if (!list.empty()) lists.push_back(&list);
    for (file::Node& node : list) {
      nodes.push_back(&node);
      for (std::string& name : *node.mutable_input()) uses.push_back(&name);
      for (std::string& name : *node.mutable_output())
        definitions.push_back(&name);
      for (file::Attribute& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
        attribute.has_g() ? Add(*attribute.mutable_g())
                          : attributes.push_back(&attribute);
      }
    }
  }

  std::vector<file::Graph*> graphs;
  std::vector<OnnxNodes*> lists;
  std::vector<file::Node*> nodes;
  std::vector<file::Attribute*> attributes;
  std::vector<file::Tensor*> tensors;
  std::vector<file::ValueInfo::TensorType*> types;
  std::vector<std::string*> definitions, uses;
};

// The seeds' attributes, by the type of their node.
const auto& SeedAttributes() {
  static const auto& table = *[] {
    auto* all = new std::map<std::string, std::vector<const file::Attribute*>>;
    for (const file::Model& model : OnnxSeeds()) {
      for (const file::Node& node : model.graph().node()) {
        for (const file::Attribute& attribute : node.attribute())
          (*all)[node.op_type()].push_back(&attribute);
      }
    }
    return all;
  }();
  return table;
}

class OnnxMutator {
 public:
  OnnxMutator(file::Model& model, Random random)
      : model_(model),
        graph_(*model.mutable_graph()),
        random_(random),
        prefix_(fmt::format("{:x}", Below(1 << 12))) {
    parts_.Add(graph_);
    for (file::Function& function : *model.mutable_functions())
      parts_.Add(*function.mutable_node());
  }

  // Makes one change. Throws if the model lacks the part that it chose.
  void Mutate() {
    using M = OnnxMutator;
    constexpr void (M::* kChanges[])() = {&M::ChangeOperator, &M::ChangeVersion,
                                          &M::ChangeType,     &M::ChangeExtent,
                                          &M::ChangeExtent,   &M::ChangeRank,
                                          &M::AddAttribute,   &M::EditAttribute,
                                          &M::EditAttribute,  &M::EditElement,
                                          &M::EditElement,    &M::FixInputs,
                                          &M::Rewire,         &M::AddDetour,
                                          &M::AppendSeed,     &M::Nest};
    (this->*Any(kChanges))();
  }

 private:
  int Below(size_t count) {
    DOPPIO_ENFORCE(count > 0, "nothing to choose from");
    return static_cast<int>(random_.Below(draws_++, count));
  }
  template <class List>
  auto Any(List& list) -> decltype(*std::begin(list)) {
    return *std::next(std::begin(list), Below(std::size(list)));
  }
  int64_t Integer() { return EdgyInteger(random_.Fork(draws_++)); }
  float Real() { return EdgyFloat(random_.Fork(draws_++)); }

  // Replaces, drops or adds an element.
  template <class List, class Element>
  void Edit(List& list, Element value) {
    const int action = list.empty() ? 0 : Below(5);
    if (action == 1) {
      list.erase(list.begin() + Below(list.size()));
    } else {
      (action == 0 ? *list.Add() : Any(list)) = std::move(value);
    }
  }

  static void Insert(OnnxNodes nodes, OnnxNodes& list, int place) {
    const int end = list.size();
    for (file::Node& node : nodes) *list.Add() = std::move(node);
    std::rotate(list.pointer_begin() + place, list.pointer_begin() + end,
                list.pointer_end());
  }

  static void Refill(file::Tensor& proto, int type,
                     const std::vector<int64_t>& dims) {
    StoreTensor(Refilled(onnx::TensorReader().Read(proto),
                         onnx::ElementType(type), dims),
                proto);
  }

  void ChangeOperator() {
    static const auto& types =
        *new std::vector(onnx::AllTranslations().types());
    file::Node& node = *Any(parts_.nodes);
    if (!model_.functions().empty() && Below(4) == 0) {
      const file::Function& function = Any(model_.functions());
      SetFullType(onnx::FullType(function.domain(), function.name()), node);
      return;
    }
    SetFullType(Any(types), node);
    if (Below(4) > 0) node.clear_attribute();
  }

  void ChangeVersion() {
    if (Below(4) == 0) return model_.set_ir_version(3 + Below(3));
    Any(*model_.mutable_opset_import()).set_version(1 + Below(26));
  }

  // Of one tensor, or of all that have its type.
  void ChangeType() {
    auto& chosen = *Any(parts_.types);
    const int from = chosen.elem_type(), to = Any(kOnnxTypes);
    chosen.set_elem_type(to);
    if (Below(3) == 0) return;
    for (auto* type : parts_.types) {
      if (type->elem_type() == from) type->set_elem_type(to);
    }
    for (file::Tensor* proto : parts_.tensors) {
      if (proto->data_type() == from)
        Refill(*proto, to, {proto->dims().begin(), proto->dims().end()});
    }
  }

  // One, or all that equal it.
  void ChangeExtent() {
    auto& chosen = Any(*Any(parts_.types)->mutable_shape()->mutable_dim());
    const int64_t from = chosen.dim_value(),
                  to = from > 0 && Below(4) == 0 ? -from : Integer();
    chosen.set_dim_value(to);
    if (Below(2) == 0) return;
    for (auto* type : parts_.types) {
      for (auto& dim : *type->mutable_shape()->mutable_dim()) {
        if (dim.dim_value() == from) dim.set_dim_value(to);
      }
    }
  }

  void ChangeRank() {
    if (Below(3) == 0) {
      file::Tensor& proto = *Any(parts_.tensors);
      auto dims = proto.dims();
      Edit(dims, Below(4));
      return Refill(proto, proto.data_type(), {dims.begin(), dims.end()});
    }
    auto& dims = *Any(parts_.types)->mutable_shape()->mutable_dim();
    const int rank =
        Below(2) ? Below(Shape::kMaxRank + 2) : dims.size() + 2 * Below(2) - 1;
    while (dims.size() > std::max(rank, 0)) dims.RemoveLast();
    while (dims.size() < rank) dims.Add()->set_dim_value(1 + Below(2));
  }

  // It comes first, and so overrides one of the same name.
  void AddAttribute() {
    file::Node& node = *Any(parts_.nodes);
    const auto own = SeedAttributes().find(node.op_type());
    const auto& [type, choices] = own != SeedAttributes().end() && Below(4) > 0
                                      ? *own
                                      : Any(SeedAttributes());
    auto& attributes = *node.mutable_attribute();
    if (Below(5) == 0) {
      attributes.DeleteSubrange(Below(attributes.size()), 1);
      return;
    }
    *attributes.Add() = *Any(choices);
    attributes.SwapElements(0, attributes.size() - 1);
  }

  void EditAttribute() {
    file::Attribute& attribute = *Any(parts_.attributes);
    if (attribute.has_f()) attribute.set_f(Real());
    if (attribute.has_i()) attribute.set_i(Integer());
    if (attribute.type() == 6) Edit(*attribute.mutable_floats(), Real());
    if (attribute.type() == 7) Edit(*attribute.mutable_ints(), Integer());
    if (attribute.has_s()) Any(*attribute.mutable_s()) = Any(attribute.s());
  }

  void EditElement() {
    file::Tensor& proto = *Any(parts_.tensors);
    const Tensor tensor = onnx::TensorReader().Read(proto);
    const bool is_real = IsFloat(tensor.dtype());
    Tensor wide = tensor.Cast(is_real ? DType::kFloat64 : DType::kInt64);
    const int place = Below(wide.size());
    if (is_real) {
      wide.data<double>()[place] = Real();
    } else {
      wide.data<int64_t>()[place] = Integer();
    }
    StoreTensor(wide.Cast(tensor.dtype()), proto);
  }

  // Turns the inputs from one of them on into initializers.
  void FixInputs() {
    const int first = Below(graph_.input_size());
    while (graph_.input_size() > first) {
      const file::ValueInfo& input = *graph_.input().rbegin();
      file::Tensor proto;
      proto.set_name(input.name());
      StoreTensor(FedTensor(graph_, input), proto);
      auto& all = *graph_.mutable_initializer();
      const auto values =
          std::ranges::find(all, input.name() + "=", &file::Tensor::name);
      (values == all.end() ? *all.Add() : *values) = std::move(proto);
      graph_.mutable_input()->RemoveLast();
    }
  }

  void Rewire() {
    const std::string name = Below(6) == 0 ? "" : *Any(parts_.definitions);
    file::Node& node = *Any(parts_.nodes);
    if (const int choice = Below(8); choice == 0) {
      Edit(*node.mutable_output(), Below(3) ? prefix_ : name);
    } else if (choice == 1) {
      file::ValueInfo output;
      output.set_name(name);
      Edit(*Any(parts_.graphs)->mutable_output(), output);
    } else {
      Edit(*node.mutable_input(), name);
    }
  }

  void AddDetour() {
    OnnxNodes& list = *Any(parts_.lists);
    const int place = Below(list.size());
    std::string& input = Any(*list[place].mutable_input());
    OnnxNodes detour = ParseNodes(Any(kDetours), prefix_, graph_);
    for (file::Node& node : detour)
      std::ranges::replace(*node.mutable_input(), prefix_ + "x", input);
    input = prefix_ + "y";
    Insert(std::move(detour), list, place);
  }

  // One of its inputs is this model's output.
  void AppendSeed() {
    file::Graph next = Any(OnnxSeeds()).graph();
    OnnxParts parts;
    parts.Add(next);
    for (const auto* names : {&parts.definitions, &parts.uses}) {
      for (std::string* name : *names) {
        if (!name->empty()) name->insert(0, prefix_);
      }
    }
    const std::string input = Any(next.input()).name(),
                      output = Any(graph_.output()).name();
    for (std::string* name : parts.uses) {
      if (*name == input) *name = output;
    }
    graph_.clear_output();
    graph_.MergeFrom(next);
  }

  // Moves a run of nodes into a subgraph or a function. There they keep their
  // names, which hide those outside.
  void Nest() {
    OnnxNodes& list = *Any(parts_.lists);
    const int first = Below(list.size()),
              count = 1 + Below(list.size() - first);
    file::Graph body;
    for (int i = first; i < first + count; ++i) {
      *body.add_node() = list[i];
      for (const std::string& name : list[i].output()) {
        if (!name.empty()) body.add_output()->set_name(name);
      }
    }
    if (Below(3) == 0) DeclareAnyRank(Any(*body.mutable_output()));
    const int kind = Below(4);
    OnnxNodes nodes = kind == 0   ? AsCall(body)
                      : kind == 1 ? AsIf(body)
                                  : AsLoop(body, kind == 2);
    for (const file::ValueInfo& output : body.output())
      nodes.rbegin()->add_output(output.name());
    list.DeleteSubrange(first, count);
    Insert(std::move(nodes), list, first);
  }

  void DeclareAnyRank(file::ValueInfo& port) {
    auto* type = port.mutable_type();
    if (Below(3) == 0)
      type = type->mutable_sequence_type()->mutable_elem_type();
    auto& shape = *type->mutable_tensor_type()->mutable_shape();
    for (int rank = Below(5); rank > 0; --rank) shape.add_dim();
  }

  static void Attach(const char* name, const file::Graph& graph,
                     file::Node& node) {
    file::Attribute& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(5);
    *attribute.mutable_g() = graph;
  }

  OnnxNodes AsIf(const file::Graph& body) {
    constexpr const char* kForms[] = {
        "If b", "If B", "Shape f1 >n; Cast $n to=9 >c; If $c",
        "RandomUniform shape=[1] >r; Cast $r to=9 >c; If $c"};
    OnnxNodes nodes = ParseNodes(Any(kForms), prefix_, graph_);
    Attach("then_branch", body, *nodes.rbegin());
    Attach("else_branch", body, *nodes.rbegin());
    return nodes;
  }

  // It carries the first input. Either the last result takes that one's place,
  // or all results are stacked.
  OnnxNodes AsLoop(file::Graph& body, bool is_scan) {
    constexpr const char* kLoops[] = {"Loop L:2 - $x", "Loop l:2 b $x",
                                      "Loop - B $x"};
    DOPPIO_ENFORCE(body.node(0).input_size() > 0 && body.output_size() > 0,
                   "nothing to carry");
    const std::string x = body.node(0).input(0);
    OnnxNodes nodes =
        ParseNodes(is_scan ? "Scan $x F2x3 num_scan_inputs=1" : Any(kLoops),
                   prefix_, graph_);
    file::Node& loop = *nodes.rbegin();
    std::ranges::replace(*loop.mutable_input(), prefix_ + "x", x);
    file::Graph ports;
    if (!is_scan) {
      ports.add_input()->set_name(prefix_ + "i");
      ports.add_input()->set_name(prefix_ + "c");
      ports.add_output()->set_name(prefix_ + "c");
    }
    ports.add_input()->set_name(x);
    if (is_scan) ports.add_input()->set_name(prefix_ + "row");
    if (Below(2) == 0) {
      body.mutable_output()->DeleteSubrange(0, body.output_size() - 1);
    } else {
      ports.add_output()->set_name(x);
      loop.add_output(prefix_ + "last");
    }
    ports.MergeFrom(body);
    Attach("body", ports, loop);
    return nodes;
  }

  // The attributes become the call's, or the function's defaults.
  OnnxNodes AsCall(file::Graph& body) {
    OnnxNodes nodes = ParseNodes("local.F" + prefix_, "", graph_);
    file::Node& call = nodes[0];
    file::Function& function = *model_.add_functions();
    function.set_domain(call.domain());
    function.set_name(call.op_type());
    OnnxParts parts;
    parts.Add(body);
    std::set<std::string> names = {""};
    for (const std::string* name : parts.definitions) names.insert(*name);
    for (const std::string* name : parts.uses) {
      if (names.insert(*name).second) call.add_input(*name);
    }
    for (int i = 0; file::Attribute * attribute : parts.attributes) {
      file::Attribute& given =
          Below(3) == 0 ? *function.add_defaults() : *call.add_attribute();
      given.Swap(attribute);
      attribute->set_name(given.name());
      given.set_name(std::to_string(i++));
      attribute->set_refers_to(given.name());
    }
    *function.mutable_input() = call.input();
    for (const file::ValueInfo& output : body.output())
      function.add_output(output.name());
    *function.mutable_node() = body.node();
    return nodes;
  }

  file::Model& model_;
  file::Graph& graph_;
  Random random_;
  uint64_t draws_ = 0;
  std::string prefix_;  // Of the names that it adds.
  OnnxParts parts_;
};

}  // namespace

std::string MutateOnnx(const std::string& input, uint64_t seed) {
  const Random random(~seed);
  file::Model model;
  if (random.Below(0, 8) == 0 || !model.ParseFromString(input))
    return MutateMessage(input, seed);
  for (uint64_t i = 0, left = 1 + random.Below(1, 2); left > 0 && i < 16; ++i) {
    try {
      OnnxMutator(model, random.Fork(2 + i)).Mutate();
      --left;
    } catch (const Error&) {
      continue;  // Another change may suit this model.
    }
  }
  return model.SerializeAsString();
}

}  // namespace doppio::fuzz
