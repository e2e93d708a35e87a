// Collects the operators of a translated net. Of a value it knows the type and
// rank but not the extents: those are computed in the net, from Shape, and fold
// away when it is prepared. So a net is right for inputs of any size.

#ifndef DOPPIO_WORKSPACE_ONNX_WRITER_H_
#define DOPPIO_WORKSPACE_ONNX_WRITER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/argument.h"

namespace doppio {
struct NetAndWeights;
}  // namespace doppio

namespace doppio::onnx {

class Writer;

struct Form {
  DType dtype;
  int rank;
  // The number of elements if no input can change it, as for a vector of
  // extents, whose length is the rank of what it shapes. Otherwise -1.
  int64_t size = -1;
};

struct TermData : Form {
  bool is_constant() const { return tensor && !is_weight; }

  Writer* writer;
  std::string name;  // Empty for a temporary.
  std::optional<Tensor> tensor;
  bool is_weight = false;
  int64_t step = -1;  // That computes it, if any.
};

// A value of the net, or null for an input that is left out.
using Term = TermData*;
using Terms = std::vector<Term>;

class Writer {
 public:
  struct Step {
    std::string type;
    Terms inputs, outputs;
    Arguments args;
  };

  // Constants with more elements are not computed here, nor integer
  // initializers written into the net.
  static constexpr int64_t kSmall = 1024;

  Term Input(const Form& form);
  Term Constant(Tensor tensor);
  Term Weight(Tensor tensor);

  // An operator on small constants gives constants.
  Terms Emit(std::string_view type, const Terms& inputs, const Arguments& args,
             const std::vector<Form>& results);

  // The step that computes x, or null unless it is an operator of this type.
  const Step* Producer(Term x, std::string_view type) const {
    return x->step >= 0 && steps_[x->step].type == type ? &steps_[x->step]
                                                        : nullptr;
  }

  // The temporaries from now on are named "stem/1", "stem/2" and so on.
  void SetStem(std::string stem) {
    stems_.emplace_back(terms_.size(), std::move(stem));
  }

  // Keeps only what the outputs need, and takes the weights out of their terms.
  NetAndWeights Finish(const std::vector<std::pair<std::string, Term>>& outputs,
                       std::set<std::string> taken_names);

 private:
  Terms Fold(const Step& step, size_t count);

  std::deque<TermData> terms_;
  std::deque<Step> steps_;
  std::vector<std::pair<size_t, std::string>> stems_;  // From which term on.
};

}  // namespace doppio::onnx

#endif  // DOPPIO_WORKSPACE_ONNX_WRITER_H_
