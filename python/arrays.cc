#include "doppio/python/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <memory>
#include <optional>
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
  const char kind = KindOf(dtype);
  const Code code = kind == 'c'   ? Code::Complex
                    : kind == 'f' ? Code::Float
                    : kind == 'b' ? Code::Bool
                    : kind == 'u' ? Code::UInt
                                  : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)),
          1};
}

DType TypeOfArray(nb::handle dtype) {
  const auto kind = nb::cast<std::string>(dtype.attr("kind"));
  DOPPIO_ENFORCE(kind.find_first_of("biufc") == 0,
                 "a tensor holds numbers, but this array holds {}",
                 nb::repr(dtype).c_str());
  return FromNumPy(kind[0], nb::cast<int>(dtype.attr("itemsize")));
}

// By its format in Python's buffer protocol, if that is a native one.
std::optional<DType> TypeOf(const Py_buffer& view) {
  constexpr std::pair<std::string_view, DType> kFormats[] = {
      {"f", DType::kFloat32},     {"d", DType::kFloat64},
      {"l", DType::kInt64},       {"q", DType::kInt64},
      {"i", DType::kInt32},       {"B", DType::kUInt8},
      {"?", DType::kBool},        {"Zf", DType::kComplex64},
      {"Zd", DType::kComplex128}, {"e", DType::kFloat16},
      {"b", DType::kInt8},        {"h", DType::kInt16},
      {"H", DType::kUInt16},      {"I", DType::kUInt32},
      {"L", DType::kUInt64},      {"Q", DType::kUInt64}};
  for (const auto& [format, dtype] : kFormats) {
    if (format == view.format && SizeOf(dtype) == view.itemsize) return dtype;
  }
  return std::nullopt;
}

// None unless it is a NumPy array that can be used as it is. This calls no
// Python code, which would take longer than a small net does.
std::optional<Tensor> TryToBorrow(nb::handle array) {
  static nb::handle array_type;
  if (!array_type.is_valid())
    array_type = nb::object(NumPy().attr("ndarray")).release();
  if (!array.type().is(array_type)) return std::nullopt;
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view,
                         PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> releaser(
      &view, PyBuffer_Release);
  // NumPy gives an array that is not aligned another format.
  const std::optional<DType> dtype = TypeOf(view);
  if (!dtype) return std::nullopt;
  return Tensor::Borrow(
      *dtype, Shape(std::span<const int64_t>(view.shape, view.ndim)), view.buf);
}

// An array that TryToBorrow takes.
nb::object Converted(nb::handle array_like) {
  // NumPy gives up the GIL while it copies.
  const nb::object as_array = NumPy().attr("asarray");
  nb::object array = CallPython([&] { return as_array(array_like); });
  const DType dtype = TypeOfArray(array.attr("dtype"));
  array = CallPython([&] { return as_array(array, Name(dtype), "C"); });
  if (TryToBorrow(array)) return array;
  return CallPython([&] { return array.attr("astype")(Name(dtype)); });
}

// A new array with the same elements. For a few of them this is faster than
// having NumPy adopt the tensor.
Array Copied(const Tensor& tensor) {
  static nb::handle empty, dtypes[kNumDTypes];
  if (!empty.is_valid()) empty = nb::object(NumPy().attr("empty")).release();
  nb::handle& dtype = dtypes[static_cast<int>(tensor.dtype())];
  if (!dtype.is_valid())
    dtype = NumPy().attr("dtype")(Name(tensor.dtype())).release();
  const auto shape = nb::steal(PyTuple_New(tensor.shape().rank()));
  if (!shape.is_valid()) nb::raise_python_error();
  for (int i = 0; const int64_t extent : tensor.shape())
    PyTuple_SET_ITEM(shape.ptr(), i++, nb::int_(extent).release().ptr());
  const nb::object array = empty(shape, dtype);
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE) != 0)
    nb::raise_python_error();
  CopyBytes(HostMemory(), tensor.raw(), HostMemory(), view.buf, view.len);
  PyBuffer_Release(&view);
  return nb::borrow<Array>(array);
}

}  // namespace

Borrowed::Borrowed(size_t most) {
  arrays_.reserve(most);
  tensors_.reserve(most);
}

const Tensor& Borrowed::Add(nb::handle array_like) {
  nb::object& array = arrays_.emplace_back(nb::borrow(array_like));
  std::optional<Tensor> tensor = TryToBorrow(array);
  if (!tensor) tensor = TryToBorrow(array = Converted(array));
  return tensors_.emplace_back(std::move(tensor).value());
}

Tensor ToTensor(nb::handle array_like) { return Borrowed(1).Add(array_like); }

std::string_view ToName(nb::handle key) {
  DOPPIO_ENFORCE(nb::isinstance<nb::str>(key), "a name is a str, got {}",
                 nb::repr(key).c_str());
  return nb::cast<std::string_view>(key);
}

NamedTensors ToTensors(const NamedArrayLikes& arrays) {
  NamedTensors tensors;
  for (const nb::handle key : arrays.keys()) {
    const std::string_view name = ToName(key);
    tensors.emplace_back(
        name, InContext(name, [&] { return ToTensor(arrays[key]); }));
  }
  return tensors;
}

Array ToArray(Tensor tensor) {
  // NumPy lacks this type.
  if (tensor.dtype() == DType::kBFloat16) tensor = tensor.Cast(DType::kFloat32);
  constexpr int64_t kFewBytes = 1024;
  if (tensor.bytes() <= kFewBytes) return Copied(tensor);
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
