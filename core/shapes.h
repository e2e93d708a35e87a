#ifndef DOPPIO_CORE_SHAPES_H_
#define DOPPIO_CORE_SHAPES_H_

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "doppio/core/context.h"
#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

namespace internal {
struct Preparation;
}  // namespace internal

// What an operator's Prepare sees: it checks the inputs' shapes, and gives each
// output one. The element types have been checked against Run's parameters.
// It is valid during that call alone. Prepare must depend on nothing but this
// and the arguments: equal operators on equal shapes share one prepared object,
// and several threads may call its Run at once.
class DOPPIO_EXPORT Shapes {
 public:
  explicit Shapes(internal::Preparation& call) : call_(call) {}

  int num_inputs() const;
  int num_outputs() const;
  bool has_input(int i) const;
  bool wants_output(int i) const;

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
  DType type() const;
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
  // The output begins with the input's elements. Run may find the two at one
  // address, and must then write only the rest. So state grows in place.
  void AllowAppend(int input, int output);
  // Run may throw on some values, so state is not overwritten before it. Taking
  // Indices implies this, unless the operator itself works in place.
  void MayFail();
  // This time Run must be on the host, although the schema says OnDevice.
  void StayOnHost();
  // The work in a product, convolution or factorisation, for summaries and
  // profiles.
  void SetMultiplyAdds(double count);

  // The device and threads that Run will get, if it does not stay on the host.
  const Context& context() const;
  // False if only the outputs' shapes are wanted, so that Prepare may skip what
  // Run alone needs.
  bool will_run() const;
  // Whether the input is a weight that this net does not change.
  bool is_constant(int i) const;
  // Asks for `bytes` computed from a constant input, which Run then finds in
  // derived(). They are kept with the blob, shared by all that ask with the
  // same key on the same device, and computed again when the blob changes. So
  // the key must name everything else that `make` depends on.
  //
  // `restore` is the exact inverse of `make`. Giving it says that Run does not
  // read the input's own elements, so that the blob may free them. Both may be
  // called after the operator is gone, so they must capture by value.
  using Deriver =
      std::function<void(const Context&, const void* from, void* to)>;
  void Derive(int input, std::string_view key, int64_t bytes, Deriver make,
              Deriver restore = nullptr);
  // The same with the inverse worked out, for a `make` that only copies each
  // element to one or more places, and pads with zeros.
  void Rearrange(int input, std::string_view key, int64_t bytes, Deriver make);

 private:
  friend struct internal::Preparation;

  internal::Preparation& call_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_SHAPES_H_
