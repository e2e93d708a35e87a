// Arrays of NumPy and of other libraries as tensors, and back.

#ifndef DOPPIO_PYTHON_ARRAYS_H_
#define DOPPIO_PYTHON_ARRAYS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>
#include <string_view>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/workspace/io/tensor_files.h"

namespace doppio::python {

namespace nb = nanobind;

constexpr bool IsAnything(PyObject*) { return true; }

// These two are objects that differ in the name that the stub gives them.
class ArrayLike : public nb::object {
  NB_OBJECT_DEFAULT(ArrayLike, object, "numpy.typing.ArrayLike", IsAnything)
};
class Array : public nb::object {
  NB_OBJECT_DEFAULT(Array, object, "numpy.typing.NDArray[typing.Any]",
                    IsAnything)
};

using NamedArrays = nb::typed<nb::dict, nb::str, Array>;
using NamedArrayLikes = nb::typed<nb::mapping, nb::str, ArrayLike>;

// Tensors that borrow the memory of arrays, which it keeps alive. They may come
// by the buffer protocol, by DLPack or by NumPy's __array__. An array is copied
// only if it is not contiguous, aligned and in the machine's byte order.
class Borrowed {
 public:
  // The first `most` tensors stay where they are.
  explicit Borrowed(size_t most = 0);

  const Tensor& Add(nb::handle array_like);
  // The same, as tensors to move elsewhere. They must not outlive this.
  Tensor View(nb::handle array_like);
  NamedTensors Views(const NamedArrayLikes& arrays);

  std::span<const Tensor> tensors() const { return tensors_; }

 private:
  std::vector<nb::object> arrays_;
  std::vector<Tensor> tensors_;
};

// The text of a str, which must outlive it.
std::string_view ToName(nb::handle key);

// Copies.
Tensor ToTensor(nb::handle array_like);
NamedTensors ToTensors(const NamedArrayLikes& arrays);

// The array takes over the tensor, which is on the host and owns its memory.
Array ToArray(Tensor tensor);
NamedArrays ToArrays(NamedTensors tensors);

}  // namespace doppio::python

#endif  // DOPPIO_PYTHON_ARRAYS_H_
