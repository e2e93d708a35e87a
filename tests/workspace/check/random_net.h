#ifndef DOPPIO_TESTS_WORKSPACE_CHECK_RANDOM_NET_H_
#define DOPPIO_TESTS_WORKSPACE_CHECK_RANDOM_NET_H_

#include <set>

#include "doppio/proto/net_file.h"
#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

// Every value is [n, n], so that any operator may follow any other. The few
// names are overwritten and read again.
class RandomNet {
 public:
  explicit RandomNet(int64_t seed) : random_(seed), n_(1 + Below(20)) {
    for (const char* name : {"a", "b", "c"}) Feed(name, {n_, n_});
    for (int64_t count = 2 + Below(9); count > 0; --count) AddOperator();
    outputs_.insert(last_);
  }

  CheckReport Check(const CheckOptions& options) const {
    return CheckNet(net_, workspace_, {outputs_.begin(), outputs_.end()},
                    options);
  }
  const NetDef& net() const { return net_; }

 private:
  int64_t Below(int64_t count) {
    return static_cast<int64_t>(random_.Below(draws_++, count));
  }
  std::string OneOf(const std::vector<std::string>& words) {
    return words[Below(std::ssize(words))];
  }
  std::string Feed(const std::string& name, const Shape& shape,
                   double low = -1) {
    workspace_.Feed(name, Draw({Uniform(shape, low, 1)}, DType::kFloat32,
                               Below(1 << 30))[0]);
    return name;
  }
  std::string Weights(const Shape& shape, double low = -1) {
    return Feed(fmt::format("w{}", draws_), shape, low);
  }
  std::string Operand() { return Below(3) ? last_ : OneOf({"a", "b", "c"}); }

  void Add(const std::string& type, const std::vector<std::string>& inputs,
           const Arguments& args = {}) {
    last_ = Below(2) ? OneOf({"a", "b", "c"}) : fmt::format("v{}", draws_);
    *net_.add_op() = MakeOperator(type, inputs, {last_}, args);
    if (Below(6) == 0) outputs_.insert(last_);
  }

  void AddOperator() {
    switch (Below(9)) {
      case 0:
        return Add("FC", {Operand(), Weights({n_, n_}), Weights({n_})});
      case 1:
        return Add("Dense", {Operand(), Weights({n_, n_})},
                   {{"activation", OneOf({"none", "relu", "tanh"})}});
      case 2:
        return Add("MatMul", {Operand(), Operand()},
                   {{"trans_a", Below(2)}, {"trans_b", Below(2)}});
      case 3:
        return Add(OneOf({"Add", "Sub", "Mul"}), {Operand(), Weights({n_})});
      case 4:
        return Add(OneOf({"Add", "Sub", "Mul", "Sum"}), {Operand(), Operand()});
      case 5:
        return Add(OneOf({"Copy", "Transpose", "Flatten", "Softmax"}),
                   {Operand()});
      case 6:
        return AddConvolution();
      default:
        return Add(OneOf({"Relu", "Tanh", "Sigmoid", "Negative"}), {Operand()});
    }
  }

  void AddConvolution() {
    Add("Reshape", {Operand()}, {{"shape", {1, n_, n_, 1}}});
    const std::string image = last_;
    *net_.add_op() =
        MakeOperator("Conv", {image, Weights({n_, n_, 1, 1}), Weights({n_})},
                     {"image"}, {{"kernel", 1}});
    if (Below(2)) {
      *net_.add_op() = MakeOperator("SpatialBN",
                                    {"image", Weights({n_}), Weights({n_}),
                                     Weights({n_}), Weights({n_}, 0.5)},
                                    {"image"}, {{"is_test", 1}});
    }
    if (Below(2)) *net_.add_op() = MakeOperator("Relu", {"image"}, {"image"});
    *net_.add_op() =
        MakeOperator("Reshape", {"image"}, {image}, {{"shape", {n_, n_}}});
  }

  Random random_;
  uint64_t draws_ = 0;
  int64_t n_;
  Workspace workspace_;
  NetDef net_;
  std::string last_ = "a";
  std::set<std::string> outputs_;
};

}  // namespace doppio

#endif  // DOPPIO_TESTS_WORKSPACE_CHECK_RANDOM_NET_H_
