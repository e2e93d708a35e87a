// NumPy's .npy: a magic string, a version, the header's length, the header,
// which is a Python dictionary, and the elements.

#include <charconv>
#include <cstring>
#include <optional>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/io/formats.h"

namespace doppio::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::optional<StoredType> type;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

StoredType ParseType(std::string_view descr) {
  std::string_view rest = descr;
  if (rest.find_first_of("<>|=") == 0) rest.remove_prefix(1);
  const char kind = rest.empty() ? '?' : rest[0];
  const char* end = rest.data() + rest.size();
  int bytes = 0;
  const bool is_number =
      rest.find_first_of("biufc") == 0 &&
      std::from_chars(rest.data() + 1, end, bytes).ptr == end;
  DOPPIO_ENFORCE(is_number, "the array holds {} ('{:.20}'), not numbers",
                 kind == 'O'                  ? "Python objects"
                 : kind == 'U' || kind == 'S' ? "strings"
                 : kind == 'M' || kind == 'm' ? "times"
                                              : "an unknown type",
                 descr);
  return {FromNumPy(kind, bytes), descr.starts_with('>')};
}

// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header Parse() {
    Header header;
    Expect(Take("{"));
    while (!Take("}")) {
      const std::string_view key = String();
      Expect(Take(":"));
      if (key == "descr") {
        DOPPIO_ENFORCE(!Take("["), "the array holds records, not numbers");
        header.type = ParseType(String());
      } else if (key == "fortran_order") {
        header.fortran_order = Take("True");
        Expect(*header.fortran_order || Take("False"));
      } else {
        Expect(key == "shape");
        header.shape = Tuple();
      }
      Take(",");
    }
    Expect(header.type && header.fortran_order && header.shape);
    return header;
  }

 private:
  static void Expect(bool found) {
    DOPPIO_ENFORCE(found, "the .npy header is damaged");
  }

  void SkipSpaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool Take(std::string_view token) {
    SkipSpaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view String() {
    const bool single = Take("'");
    Expect(single || Take("\""));
    const size_t end = rest_.find(single ? '\'' : '"');
    Expect(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape Tuple() {
    std::vector<int64_t> dims;
    Expect(Take("("));
    while (!Take(")")) {
      const auto [end, error] = std::from_chars(
          rest_.data(), rest_.data() + rest_.size(), dims.emplace_back());
      Expect(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
      Take(",");
    }
    return Shape(dims);
  }

  std::string_view rest_;
};

// `stored` has the right shape, but its first axis varies fastest.
Tensor FromFortranOrder(const Tensor& stored) {
  const Shape& shape = stored.shape();
  std::array<int64_t, Shape::kMaxRank> index = {}, stride = {};
  for (int a = 0; a < shape.rank(); ++a) stride[a] = shape.From(a + 1).size();
  Tensor result(stored.dtype(), shape);
  VisitDType(stored.dtype(), [&]<class T>(T) {
    T* to = result.data<T>();
    int64_t offset = 0;
    for (const T& element : stored.values<T>()) {
      to[offset] = element;
      for (int a = 0; a < shape.rank(); ++a) {
        offset += stride[a];
        if (++index[a] < shape[a]) break;
        offset -= index[a] * stride[a];
        index[a] = 0;
      }
    }
  });
  return result;
}

}  // namespace

NpyLayout ReadNpyHeader(ByteStream& stream) {
  DOPPIO_ENFORCE(stream.ReadUpTo(kMagic.size()) == kMagic,
                 "this is not a .npy file");
  const int version = static_cast<uint8_t>(stream.ReadHeader(2)[0]);
  DOPPIO_ENFORCE(1 <= version && version <= 3,
                 "this is version {} of .npy, and only 1 to 3 are read",
                 version);
  uint32_t length = 0;
  const std::string digits = stream.ReadHeader(version == 1 ? 2 : 4);
  std::memcpy(&length, digits.data(), digits.size());
  constexpr uint32_t kLongestHeader = 1 << 20;
  DOPPIO_ENFORCE(length <= kLongestHeader,
                 "the header claims {} bytes, and the limit is {}", length,
                 kLongestHeader);
  const std::string text = stream.ReadHeader(length);
  const Header header = HeaderParser(text).Parse();
  return {*header.type, *header.shape, *header.fortran_order};
}

Tensor ReadNpy(ByteStream& stream) {
  const NpyLayout layout = ReadNpyHeader(stream);
  Tensor tensor = stream.ReadElements(layout.type, layout.shape);
  if (layout.fortran_order) return FromFortranOrder(tensor);
  return tensor;
}

const Tensor& ForNumPy(const Tensor& tensor, Tensor& widened) {
  if (tensor.dtype() != DType::kBFloat16) return tensor;
  return widened = tensor.Cast(DType::kFloat32);
}

std::string NpyHeader(const TensorType& type) {
  const int64_t bytes = SizeOf(type.dtype);
  const std::string dims = type.shape.ToString();
  std::string text = fmt::format(
      "{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
      bytes == 1 ? '|' : '<', KindOf(type.dtype), bytes,
      dims.substr(1, dims.size() - 2), type.shape.rank() == 1 ? "," : "");
  // Spaces and a line feed put the elements at a multiple of 64 bytes.
  constexpr int64_t kBefore = kMagic.size() + 4;
  const int64_t length = RoundUp(kBefore + text.size() + 1, 64) - kBefore;
  text.resize(length, ' ');
  text.back() = '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(length) +
         static_cast<char>(length >> 8) + text;
}

std::string_view NpyElements(const Tensor& tensor) {
  DOPPIO_ENFORCE(&tensor.memory() == &HostMemory(),
                 "the tensor is not on the host");
  return {static_cast<const char*>(tensor.raw()),
          static_cast<size_t>(tensor.bytes())};
}

}  // namespace doppio::io
