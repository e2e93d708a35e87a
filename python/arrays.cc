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

// NumPy has no bfloat16, so such elements pass through it as uint16.
struct NumPyArray {
  nb::object array;
  bool is_bfloat16 = false;
};

// Not valid if it will not hand over its elements on the CPU.
nb::object DlpackCapsule(nb::object source) {
  using nb::literals::operator""_a;
  // PyTorch conjugates and negates lazily, which DLPack cannot express.
  for (const char* method : {"resolve_conj", "resolve_neg"}) {
    if (nb::hasattr(source, method))
      source = CallPython([&] { return source.attr(method)(); });
  }
  const nb::object export_elements = source.attr("__dlpack__");
  try {
    try {
      // Only this version can hand over an array that is read-only.
      return CallPython([&] {
        return export_elements("max_version"_a = nb::make_tuple(1, 0));
      });
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      return CallPython(export_elements);
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || !nb::hasattr(source, "__array__"))
      throw;
    return {};
  }
}

// On the same memory. None if its __array__ must be tried instead.
std::optional<NumPyArray> FromDlpack(nb::handle source) {
  DOPPIO_ENFORCE(!nb::getattr(source, "requires_grad", nb::none()).is(Py_True),
                 "this tensor requires grad, but autograd cannot follow it "
                 "into Doppio; pass tensor.detach()");
  const nb::object capsule = DlpackCapsule(nb::borrow(source));
  using Foreign = nb::ndarray<nb::ro, nb::device::cpu>;
  Foreign foreign;
  const bool is_here =
      capsule.is_valid() && nb::try_cast(capsule, foreign, /*convert=*/false);
  if (!is_here && nb::hasattr(source, "__array__")) return std::nullopt;
  DOPPIO_ENFORCE(is_here, "this array is not on the CPU; copy it there first");

  const bool is_bfloat16 =
      foreign.dtype() ==
      nb::dlpack::dtype{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat),
                        16, 1};
  const nb::dlpack::dtype dtype =
      is_bfloat16 ? ToDlpack(DType::kUInt16) : foreign.dtype();
  bool is_known = false;
  for (int i = 0; i < kNumDTypes; ++i)
    is_known |= dtype == ToDlpack(static_cast<DType>(i));
  DOPPIO_ENFORCE(is_known, "no tensor holds this array's {}-bit type, {}",
                 dtype.bits,
                 nb::str(nb::getattr(source, "dtype", nb::none())).c_str());
  const nb::capsule owner(new Foreign(foreign), [](void* old) noexcept {
    delete static_cast<Foreign*>(old);
  });
  const std::vector<size_t> shape(foreign.shape_ptr(),
                                  foreign.shape_ptr() + foreign.ndim());
  return NumPyArray{
      nb::ndarray<nb::numpy, nb::ro>(foreign.data(), shape.size(), shape.data(),
                                     owner, foreign.stride_ptr(), dtype)
          .cast(),
      is_bfloat16};
}

NumPyArray AsNumPy(nb::handle array_like) {
  if (nb::hasattr(array_like, "__dlpack__") &&
      !nb::isinstance(array_like, NumPy().attr("ndarray"))) {
    if (auto adopted = FromDlpack(array_like)) return std::move(*adopted);
  }
  const nb::object array =
      CallPython([&] { return NumPy().attr("asarray")(array_like); });
  // The package ml_dtypes adds this type, for JAX and ONNX.
  if (nb::cast<std::string>(array.attr("dtype").attr("name")) == "bfloat16")
    return {array.attr("view")("uint16"), true};
  return {array};
}

// An array that TryToBorrow takes.
nb::object Contiguous(nb::object array) {
  const DType dtype = TypeOfArray(array.attr("dtype"));
  // NumPy gives up the GIL while it copies.
  const nb::object as_array = NumPy().attr("asarray");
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
    PyTuple_SetItem(shape.ptr(), i++, nb::int_(extent).release().ptr());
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
  return tensors_.emplace_back(View(array_like));
}

Tensor Borrowed::View(nb::handle array_like) {
  nb::object& kept = arrays_.emplace_back(nb::borrow(array_like));
  if (std::optional<Tensor> tensor = TryToBorrow(kept))
    return std::move(*tensor);
  const auto [array, is_bfloat16] = AsNumPy(array_like);
  kept = Contiguous(array);
  Tensor tensor = TryToBorrow(kept).value();
  return Tensor::Borrow(is_bfloat16 ? DType::kBFloat16 : tensor.dtype(),
                        tensor.shape(), tensor.raw());
}

NamedTensors Borrowed::Views(const NamedArrayLikes& arrays) {
  NamedTensors tensors;
  for (const nb::handle key : arrays.keys()) {
    const std::string_view name = ToName(key);
    tensors.emplace_back(
        name, InContext(name, [&] { return View(nb::object(arrays[key])); }));
  }
  return tensors;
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
