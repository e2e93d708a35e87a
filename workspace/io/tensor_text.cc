#include "doppio/workspace/io/tensor_text.h"

#include "doppio/workspace/io/formats.h"

namespace doppio {

std::string io::ElementAsText(const Tensor& tensor, int64_t i) {
  return VisitDType(tensor.dtype(), [&]<class T>(T) {
    const T x = tensor.data<T>()[i];
    if constexpr (kIsComplex<T>) {
      return fmt::format("{}{:+}j", x.real(), x.imag());
    } else if constexpr (std::is_class_v<T>) {
      return fmt::format("{}", static_cast<float>(x));
    } else {
      return fmt::format("{}", x);
    }
  });
}

namespace {

void Append(const Tensor& tensor, int axis, int64_t index, std::string& text) {
  const Shape& shape = tensor.shape();
  if (axis == shape.rank()) {
    text += io::ElementAsText(tensor, index);
    return;
  }
  const int64_t length = shape[axis], edge = shape.rank() > 4 ? 1 : 3;
  const bool cut = tensor.size() > 1000 && length > 2 * edge;
  const std::string separator =
      axis + 1 == shape.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < length; ++i) {
    if (i > 0) text += separator;
    if (cut && i == edge) {
      text += "..." + separator;
      i = length - edge;
    }
    Append(tensor, axis + 1, index * length + i, text);
  }
  text += ']';
}

}  // namespace

std::string ElementsAsText(const Tensor& tensor) {
  if (tensor.size() == 0) return "[]";
  std::string text;
  Append(tensor, 0, 0, text);
  return text;
}

}  // namespace doppio
