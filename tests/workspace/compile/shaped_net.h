#ifndef DOPPIO_TESTS_WORKSPACE_COMPILE_SHAPED_NET_H_
#define DOPPIO_TESTS_WORKSPACE_COMPILE_SHAPED_NET_H_

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/net_file.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// A random net whose values change their shapes, so that loops are fused across
// views, cut at the widths of vectors and laid out anew. Operators are drawn
// for the latest value, and those that the runtime refuses are left out.
class ShapedNet {
 public:
  explicit ShapedNet(int64_t seed) : random_(seed) {
    Shape shape;
    for (int64_t rank = 1 + Below(4); rank > 0; --rank)
      shape = shape.Append(rank > 2 ? 1 + Below(4) : Extent());
    values_ = {Input(shape)};
    for (const int64_t count = 3 + Below(8); net_.op_size() < count;) {
      x_ = Below(5) ? values_.back() : OneOf(values_);
      shape_ = workspace_.Get(x_).shape();
      AddOperator();
    }
    outputs_.insert(values_.back());
  }

  CheckReport Check(const CheckOptions& options) const {
    return CheckNet(net_, workspace_, {outputs_.begin(), outputs_.end()},
                    options);
  }
  const NetDef& net() const { return net_; }

 private:
  using Names = std::vector<std::string>;
  using Integers = std::vector<int64_t>;

  int64_t Below(int64_t count) {
    return static_cast<int64_t>(random_.Below(draws_++, count));
  }
  int64_t Extent() { return Below(3) ? 1 + Below(20) : 8 * (1 + Below(5)); }
  int Axis() { return static_cast<int>(Below(shape_.rank())); }
  std::string OneOf(const Names& words) {
    return words[Below(std::ssize(words))];
  }
  std::string NewName(char letter) {
    return fmt::format("{}{}", letter, draws_++);
  }

  std::string Input(const Sample& sample) {
    std::string name = NewName('w');
    workspace_.Feed(name, Draw({sample}, DType::kFloat32, Below(1 << 30))[0]);
    return name;
  }
  std::string Input(const Shape& shape) { return Input(Uniform(shape, -1, 1)); }
  // An earlier value of that shape, or a new input.
  std::string Like(const Shape& shape) {
    const std::string name = OneOf(values_);
    return workspace_.Get(name).shape() == shape ? name : Input(shape);
  }

  void Add(const std::string& type, const Names& inputs,
           const Arguments& args = {}, int count = 1) {
    Names outputs(count);
    for (std::string& name : outputs) name = NewName('v');
    const OperatorDef def = MakeOperator(type, inputs, outputs, args);
    try {
      workspace_.Run(def);
    } catch (const Error&) {
      return;
    }
    const auto is_unfit = [&](const std::string& name) {
      const Shape& shape = workspace_.Get(name).shape();
      return shape.rank() == 0 || shape.size() == 0 || shape.size() > 6000;
    };
    if (std::ranges::any_of(outputs, is_unfit)) return;
    *net_.add_op() = def;
    for (const std::string& name : outputs) {
      values_.push_back(name);
      if (Below(6) == 0) outputs_.insert(name);
    }
  }

  void AddOperator() {
    using Adder = void (ShapedNet::*)();
    static constexpr Adder kAdders[] = {
        &ShapedNet::AddElementwise, &ShapedNet::AddElementwise,
        &ShapedNet::AddProduct,     &ShapedNet::AddProduct,
        &ShapedNet::AddView,        &ShapedNet::AddMove,
        &ShapedNet::AddReduction,   &ShapedNet::AddWindow,
        &ShapedNet::AddRegion};
    (this->*kAdders[Below(std::ssize(kAdders))])();
  }

  void AddElementwise() {
    if (Below(2)) return Add(OneOf({"Relu", "Tanh", "Sigmoid", "Gelu"}), {x_});
    Shape other = shape_.From(Below(2) ? 0 : Axis());
    if (Below(3) == 0) other = other.With(Below(other.rank()), 1);
    Add("Formula", {x_, Like(other)},
        {{"formula",
          "a, b -> " + OneOf({"a + b", "a * b", "b - a", "a / sqrt(1 + b * b)",
                              "b > 0 ? a : exp(-a * a)"})}});
  }

  void AddProduct() {
    const int64_t k = shape_[-1], n = Extent();
    const bool transposed = Below(2);
    switch (Below(4)) {
      case 0:
        return Add("Dense", {x_, Input({k, n}), Input(Shape{n})});
      case 1:
        return Add("FC", {x_, Input({n, k}), Input(Shape{n})},
                   {{"axis", shape_.rank() - 1}});
      case 2:
        return Add("BatchMatMul", {x_, Like(shape_)},
                   {{transposed ? "trans_a" : "trans_b", 1}});
      default:
        return Add("Attention", {x_, Like(shape_), Like(shape_)});
    }
  }

  void AddView() {
    Integers numbers;
    if (Below(2)) {
      for (int axis = 0; axis < shape_.rank(); ++axis)
        numbers.insert(numbers.begin() + Below(axis + 1), axis);
      return Add("Transpose", {x_}, {{"axes", numbers}});
    }
    int64_t rest = shape_.size();
    for (int64_t more = Below(4); more > 0; --more) {
      int64_t extent = Extent();
      while (rest % extent != 0) --extent;
      numbers.push_back(extent);
      rest /= extent;
    }
    numbers.insert(numbers.begin() + Below(std::ssize(numbers) + 1), rest);
    Add("Reshape", {x_}, {{"shape", numbers}});
  }

  void AddMove() {
    const int axis = Axis();
    const int64_t extent = shape_[axis], cut = Below(extent);
    Integers starts(shape_.rank()), ends(shape_.rank(), -1),
        pads(2 * starts.size());
    switch (Below(6)) {
      case 0:
        return Add("Concat", {x_, Like(shape_)}, {{"axis", axis}});
      case 1:
        return Add("Split", {x_},
                   {{"axis", axis}, {"split", Integers{cut, extent - cut}}}, 2);
      case 2:
        (Below(2) ? starts : ends)[axis] = cut;
        return Add("Slice", {x_}, {{"starts", starts}, {"ends", ends}});
      case 3:
        for (int64_t& pad : pads) pad = Below(2) * Below(3);
        return Add(
            "Pad", {x_},
            {{"pads", pads}, {"mode", OneOf({"constant", "edge", "reflect"})}});
      case 4:
        return Add("Tile", {x_}, {{"axis", axis}, {"tiles", 2}});
      default:
        return Add("Gather",
                   {x_, Input(doppio::Integers({Extent()}, 0, extent))},
                   {{"axis", axis}});
    }
  }

  void AddReduction() {
    if (Below(2))
      return Add(OneOf({"Softmax", "LogSoftmax", "LayerNorm", "CumSum"}), {x_},
                 {{"axis", Axis()}});
    const std::set<int64_t> axes = {Axis(), Axis()};
    Add(OneOf({"ReduceSum", "ReduceMean", "ReduceMax"}), {x_},
        {{"axes", Integers(axes.begin(), axes.end())}, {"keepdims", Below(2)}});
  }

  void AddWindow() {
    if (shape_.rank() < 3)
      return Add("ExpandDims", {x_}, {{"dims", Integers{0}}});
    const bool last = Below(2);
    const int spatial = shape_.rank() - 2;
    const int64_t channels = shape_[last ? -1 : 1], kernel = 1 + Below(3),
                  groups = Below(3) ? 1 : channels,
                  filters = groups == 1 ? Extent() : groups;
    Arguments args = {{"kernels", Integers(spatial, kernel)},
                      {"strides", Integers(spatial, 1 + Below(2))},
                      {"pads", Integers(size_t{2} * spatial, Below(kernel))},
                      {"order", last ? "NHWC" : "NCHW"}};
    if (Below(3) == 0)
      return Add(OneOf({"MaxPool", "AveragePool"}), {x_}, args);
    Shape taps;
    for (int i = 0; i < spatial; ++i) taps = taps.Append(kernel);
    const Shape weights =
        last ? Shape{filters}.Concat(taps).Append(channels / groups)
             : Shape{filters, channels / groups}.Concat(taps);
    Add("Conv", {x_, Input(weights), Input(Shape{filters})},
        args.With({"group", groups}));
  }

  static std::shared_ptr<const NetDef> Body(
      const std::vector<OperatorDef>& operators, const Names& outputs,
      const Names& inputs) {
    return std::make_shared<NetDef>(MakeNet(operators, outputs, inputs));
  }

  void AddRegion() {
    const auto formula = [](const std::string& text, const Names& inputs,
                            const std::string& output) {
      return MakeOperator("Formula", inputs, {output}, {{"formula", text}});
    };
    if (Below(3) == 0) {
      const std::string condition = NewName('c');
      workspace_.Feed(condition, Tensor::Scalar(Below(2) == 0));
      return Add("If", {condition, x_},
                 {{"then_body",
                   Body({formula("a -> tanh(a)", {"a"}, "b")}, {"b"}, {"a"})},
                  {"else_body",
                   Body({formula("a, w -> a * w", {"a", Like(shape_)}, "b")},
                        {"b"}, {"a"})}});
    }
    if (shape_.rank() < 2) return;
    // The two carried values change places in each step.
    const Shape row = shape_.From(1);
    const auto body =
        Body({MakeOperator("Dense", {"h", Input({row[-1], row[-1]})}, {"m"}),
              formula("m, g, row -> tanh(m / 4 + row) + g / 2",
                      {"m", "g", "row"}, "next")},
             {"next", "h", OneOf({"next", "h", "m"})}, {"h", "g", "row"});
    Add("Scan", {Like(row), Like(row), x_},
        {{"num_carried", 2}, {"reverse", Below(2)}, {"body", body}}, 3);
  }

  Random random_;
  uint64_t draws_ = 0;
  Workspace workspace_;
  NetDef net_;
  Names values_;
  std::set<std::string> outputs_;
  std::string x_;  // The value that the next operator reads, and its shape.
  Shape shape_;
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_COMPILE_SHAPED_NET_H_
