#ifndef DOPPIO_OPERATORS_QUANTIZED_PACKED_INPUT_H_
#define DOPPIO_OPERATORS_QUANTIZED_PACKED_INPUT_H_

#include <cstdint>

#include "doppio/core/scratch.h"
#include "doppio/core/view.h"

namespace doppio::quantized {

// An input in the form that a kernel reads: what Shapes::Derive made of a
// constant, or else bytes() of scratch memory that pack(memory) fills. Null if
// the input is absent. Only for local variables.
class PackedInput {
 public:
  template <class Bytes, class Pack>
  PackedInput(AnyIn input, const Bytes& bytes, const Pack& pack)
      : data_(input.derived()),
        scratch_(input.present() && !data_ ? bytes() : 0) {
    if (!input.present() || data_) return;
    pack(scratch_.data());
    data_ = scratch_.data();
  }

  template <class T = uint8_t>
  const T* data() const {
    return static_cast<const T*>(data_);
  }

 private:
  const void* data_;
  Scratch<uint8_t> scratch_;
};

}  // namespace doppio::quantized

#endif  // DOPPIO_OPERATORS_QUANTIZED_PACKED_INPUT_H_
