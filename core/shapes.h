#ifndef DOPPIO_CORE_SHAPES_H_
#define DOPPIO_CORE_SHAPES_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/context.h"
#include "doppio/core/tensor.h"

namespace doppio {

struct OperatorKind;
struct Overload;

// What an operator's Prepare sees: it checks the inputs' shapes, and gives each
// output one. The element types have been checked against Run's parameters.
class Shapes {
 public:
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }
  bool has_input(int i) const { return i < num_inputs() && inputs_[i].present; }
  bool wants_output(int i) const {
    return i < num_outputs() && outputs_[i].wanted;
  }

  const Shape& input(int i) const;
  DType dtype(int i) const;
  // The values of an input marked kValue; for `ints` they must be integers.
  const Tensor& value(int i) const;
  std::vector<int64_t> ints(int i) const;

  // These throw, naming the input, unless it is absent or as expected.
  void ExpectInput(int i, const Shape& shape) const;
  void ExpectRank(int i, int rank) const;
  void ExpectSize(int i, int64_t size) const;
  void ExpectDType(int i, DType dtype) const;

  // The T of Run<T>, or else the first input's type.
  DType type() const { return type_; }
  // For an operator whose inputs do not decide it. Call it before SetOutput.
  void SetType(DType type);

  // The dtype is that of Run's parameter, or type() if that does not say.
  // Setting an output that is not wanted does nothing.
  void SetOutput(int i, const Shape& shape);
  void SetOutput(int i, const Shape& shape, DType dtype);
  // An output that is an input's elements in another shape, or is known
  // already, costs nothing at run time. Run sees it as not wanted, and is not
  // called, nor needed, if no other output is.
  void SetOutputView(int i, int input, const Shape& shape);
  void SetOutputValue(int i, Tensor value);

  // Run is right even if these two share their memory. That happens only when
  // their types and sizes agree and nobody needs the input afterwards.
  void AllowInPlace(int input, int output);
  // Run may throw on some values, so state is not overwritten before it. Taking
  // Indices implies this, unless the operator itself works in place.
  void MayFail() { may_fail_ = true; }
  // This time Run must be on the host, although the schema says OnDevice.
  void StayOnHost() { stays_on_host_ = true; }
  // The work in a product, convolution or factorisation, for summaries and
  // profiles.
  void SetMultiplyAdds(double count) { multiply_adds_ = count; }

  // The device and threads that Run will get, if it does not stay on the host.
  const Context& context() const { return context_; }
  // Whether the input is a weight that this net does not change.
  bool is_constant(int i) const { return has_input(i) && inputs_[i].constant; }
  // Asks for `bytes` computed from a constant input, which Run then finds in
  // derived(). They are kept with the blob, shared by all that ask with the
  // same key on the same device, and computed again when the blob changes. So
  // the key must name everything else that `make` depends on.
  using Deriver =
      std::function<void(const Context&, const void* input, void* derived)>;
  void Derive(int input, std::string key, int64_t bytes, Deriver make);

  // The rest is the executor's side.

  struct Input {
    bool present = false;
    TensorType type;
    const Tensor* value = nullptr;
    bool constant = false;
  };
  struct Output {
    bool wanted = false;
    bool set = false;
    TensorType type;
    int view_of = -1;
    std::shared_ptr<const Tensor> value;
  };
  struct Derivation {
    int input;
    std::string key;
    int64_t bytes;
    Deriver make;
  };

  // Picks the overload of Run. Throws if none takes these types.
  Shapes(const OperatorKind& kind, const Context& context,
         std::vector<Input> inputs, std::vector<Output> outputs);

  const std::vector<Output>& outputs() const { return outputs_; }
  const Overload* overload() const { return overload_; }
  const std::vector<std::pair<int, int>>& in_place() const { return in_place_; }
  const std::vector<Derivation>& derivations() const { return derivations_; }
  bool may_fail() const;
  bool stays_on_host() const { return stays_on_host_; }
  double multiply_adds() const { return multiply_adds_; }

 private:
  const Input& Given(int i) const;
  const std::string& NameOf(int input) const;
  int FirstRefused(const Overload& overload) const;

  const OperatorKind* kind_;
  Context context_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  const Overload* overload_ = nullptr;
  DType type_ = DType::kFloat32;
  std::vector<std::pair<int, int>> in_place_;
  std::vector<Derivation> derivations_;
  bool may_fail_ = false;
  bool stays_on_host_ = false;
  double multiply_adds_ = 0;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SHAPES_H_
