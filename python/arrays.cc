#include "doppio/python/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/stored_type.h"
#include "doppio/python/gil.h"

namespace doppio::python {
namespace {

// Imported once, and never released: that might be after the interpreter's end.
nb::handle NumPy() {
  static nb::handle numpy;
  if (!numpy.is_valid()) numpy = nb::module_::import_("numpy").release();
  return numpy;
}

nb::dlpack::dtype ToDlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = IsComplex(dtype)         ? Code::Complex
                    : IsFloat(dtype)         ? Code::Float
                    : dtype == DType::kBool  ? Code::Bool
                    : dtype == DType::kUInt8 ? Code::UInt
                                             : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)),
          1};
}

DType WidenedType(nb::handle dtype) {
  const auto kind = nb::cast<std::string>(dtype.attr("kind"));
  DOPPIO_ENFORCE(kind.find_first_of("biufc") == 0,
                 "a tensor holds numbers, but this array holds {}",
                 nb::repr(dtype).c_str());
  return StoredType{kind[0], nb::cast<int>(dtype.attr("itemsize"))}.Widened();
}

}  // namespace

const Tensor& Borrowed::Add(nb::handle array_like) {
  // NumPy gives up the GIL while it copies.
  const nb::object as_array = NumPy().attr("asarray");
  nb::object array = CallPython([&] { return as_array(array_like); });
  const DType dtype = WidenedType(array.attr("dtype"));
  array = CallPython([&] { return as_array(array, Name(dtype), "C"); });
  if (!nb::cast<bool>(array.attr("flags").attr("aligned")))
    array = CallPython([&] { return array.attr("copy")(); });
  const auto& view =
      arrays_.emplace_back(nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(array));
  const Shape shape(std::span<const int64_t>(view.shape_ptr(), view.ndim()));
  return tensors_.emplace_back(
      Tensor::Borrow(dtype, shape, const_cast<void*>(view.data())));
}

Tensor ToTensor(nb::handle array_like) { return Borrowed().Add(array_like); }

NamedTensors ToTensors(const NamedArrayLikes& arrays) {
  NamedTensors tensors;
  for (const nb::handle key : arrays.keys()) {
    DOPPIO_ENFORCE(nb::isinstance<nb::str>(key), "a name is a str, got {}",
                   nb::repr(key).c_str());
    const auto name = nb::cast<std::string>(key);
    tensors.emplace_back(
        name, InContext(name, [&] { return ToTensor(arrays[key]); }));
  }
  return tensors;
}

Array ToArray(Tensor tensor) {
  auto owned = std::make_unique<Tensor>(std::move(tensor));
  const nb::capsule owner(owned.get(), [](void* old) noexcept {
    delete static_cast<Tensor*>(old);
  });
  Tensor& held = *owned.release();
  const std::vector<size_t> shape(held.shape().begin(), held.shape().end());
  return nb::borrow<Array>(nb::ndarray<nb::numpy>(held.raw(), shape.size(),
                                                  shape.data(), owner, nullptr,
                                                  ToDlpack(held.dtype()))
                               .cast());
}

NamedArrays ToArrays(NamedTensors tensors) {
  NamedArrays arrays;
  for (auto& [name, tensor] : tensors)
    arrays[nb::cast(name)] = ToArray(std::move(tensor));
  return arrays;
}

}  // namespace doppio::python
