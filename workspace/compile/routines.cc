#include "doppio/workspace/compile/routines.h"

#include <algorithm>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/compile/c_text.h"

namespace doppio::codegen {
namespace {

constexpr std::string_view kMacros = R"c(#include <float.h>
#include <math.h>

/* The width of the processor's vectors. Define it as 0 for plain C. */
#if defined(DOPPIO_VECTOR_BYTES)
#elif !defined(__GNUC__) || (__GNUC__ < 9 && !defined(__clang__))
#define DOPPIO_VECTOR_BYTES 0
#elif defined(__AVX512F__)
#define DOPPIO_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define DOPPIO_VECTOR_BYTES 32
#elif defined(__SSE2_MATH__) || defined(__aarch64__)
#define DOPPIO_VECTOR_BYTES 16
#else
#define DOPPIO_VECTOR_BYTES 0
#endif

#if defined(__GNUC__)
#define ROUTINE static inline __attribute__((unused))
#define INLINE ROUTINE __attribute__((always_inline))
#else
#define ROUTINE static inline
#define INLINE static inline
#endif

#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__OPTIMIZE_SIZE__)
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL
#endif
)c";

constexpr std::string_view kVectorMacro =
    R"c(/* A vector such as f32x16 has that many lanes, or as many as fit a register. */
#define VECTOR(BYTES) \
  __attribute__((vector_size(BYTES < DOPPIO_VECTOR_BYTES ? BYTES : DOPPIO_VECTOR_BYTES)))
)c";

int FamilyOf(CType type) {
  if (!IsFloat(type.dtype)) return RoutineText::kInteger;
  if (type.lanes == 1) return RoutineText::kFloat;
  return type.dtype == DType::kFloat32 ? RoutineText::kFloat32Vector
                                       : RoutineText::kFloat64Vector;
}

// The C library's function, or the scalar routine for each lane.
std::string LibraryRoutine(std::string_view name, CType type) {
  const bool is_binary = HasWord("pow atan2 fmod", name);
  const std::string head =
      fmt::format("INLINE $T {}_$N($T a{})", name, is_binary ? ", $T b" : "");
  if (type.lanes == 1)
    return fmt::format("{} {{ return {}$F(a{}); }}\n", head, name,
                       is_binary ? ", b" : "");
  return fmt::format(
      "{} {{\n  for (int l = 0; l < LANES_$N; ++l) a[l] = @@{}(a[l]{});\n  "
      "return a;\n}}\n",
      head, name, is_binary ? ", b[l]" : "");
}

std::string TextOf(std::string_view name, CType type) {
  for (const auto table : {BasicRoutines(), LinearAlgebraRoutines()}) {
    for (const RoutineText& routine : table) {
      if (routine.name == name && (routine.families & FamilyOf(type)))
        return std::string(
                   routine.text.substr(routine.text.starts_with('\n'))) +
               '\n';
    }
  }
  return LibraryRoutine(name, type);
}

std::string TypeWithSuffix(std::string_view suffix) {
  int row = 0;
  while (SuffixOf({static_cast<DType>(row)}) != suffix) ++row;
  return TypeName({static_cast<DType>(row)});
}

std::string LimitsPrefix(DType dtype) {
  if (IsFloat(dtype)) return dtype == DType::kFloat32 ? "FLT" : "DBL";
  return fmt::format("{}INT{}", KindOf(dtype) == 'i' ? "" : "U",
                     8 * SizeOf(dtype));
}

}  // namespace

std::string Routines::UseType(CType type, bool is_mask) {
  const std::string name = TypeName(type);
  if (type.lanes == 1) return is_mask ? "bool" : name;
  if (defined_.insert(name).second) {
    const int64_t size = SizeOf(type.dtype);
    const std::string element = TypeName({type.dtype}), shape = name.substr(1);
    vectors_ += fmt::format(
        "\ntypedef {0} f{1} VECTOR({2});\ntypedef int{3}_t m{1} VECTOR({2});\n"
        "typedef uint{3}_t u{1} VECTOR({2});\n#define LANES_f{1} "
        "((int)sizeof(f{1}) / {4})\n",
        element, shape, size * type.lanes, 8 * size, size);
    plain_ += fmt::format(
        "typedef {0} f{1};\ntypedef int m{1};\n#define LANES_f{1} 1\n", element,
        shape);
  }
  return is_mask ? 'm' + name.substr(1) : name;
}

std::string Routines::Use(std::string_view name, CType type) {
  std::string stem(name);
  std::ranges::replace(stem, ':', '_');
  std::string full = fmt::format("{}_{}", stem, SuffixOf(type));
  if (!defined_.insert(full).second) return full;
  UseType(type);
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string_view variant =
      name.substr(std::min(colon + 1, name.size()));
  std::string text = TextOf(name.substr(0, colon), type);
  const std::string own = fmt::format(" {}_$N(", name.substr(0, colon));
  text.replace(text.find(own), own.size(), fmt::format(" {}(", full));
  // This defines what it calls, which must come first.
  text = Instantiated(text, variant, type);
  if (std::ranges::count(text, '\n') > 1) text = '\n' + text + '\n';
  std::string& section = type.lanes == 1 ? scalars_ : vectors_;
  section += text.substr(section.ends_with("\n\n") && text.starts_with('\n'));
  if (type.lanes > 1)
    plain_ += fmt::format("#define {} {}\n", full, Use(name, {type.dtype}));
  return full;
}

std::string Routines::Instantiated(std::string_view text,
                                   std::string_view variant, CType type) {
  const CType element = {type.dtype},
              half = {type.dtype, std::max(type.lanes / 2, 1)};
  const auto placeholder = [&](char letter) -> std::string {
    switch (letter) {  // clang-format off
      case 'T': return TypeName(type);
      case 'E': return TypeName(element);
      case 'N': return SuffixOf(type);
      case 'M': return UseType(type, /*is_mask=*/true);
      case 'U': return type.lanes > 1 ? 'u' + SuffixOf(type).substr(1) : SizeOf(type.dtype) == 8 ? "uint64_t" : "uint32_t";
      case 'H': return UseType(half);
      case 'F': return type.dtype == DType::kFloat32 ? "f" : "";
      case 'P': return type.dtype == DType::kFloat32 ? "ps" : "pd";
      case 'L': return LimitsPrefix(type.dtype);
      case 'S': return TypeWithSuffix(variant);
      case 'R': return variant == "small" ? "UNROLL " : "";
      default: return std::string(variant);
    }  // clang-format on
  };
  std::string filled, result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '$') {
      filled += placeholder(text[++i]);
    } else {
      filled += text[i];
    }
  }
  size_t done = 0;
  for (size_t at; (at = filled.find('@', done)) != filled.npos;) {
    const char mark = filled[at + 1];
    const size_t start = at + 1 + (mark == '@' || mark == '<'),
                 end = filled.find('(', start);
    result += filled.substr(done, at - done) +
              Use(filled.substr(start, end - start), mark == '@'   ? element
                                                     : mark == '<' ? half
                                                                   : type);
    done = end;
  }
  return result + filled.substr(done);
}

std::string Routines::Text() const {
  std::string text = fmt::format("{}\n{}", kMacros, scalars_);
  if (!vectors_.empty())
    text += fmt::format("\n#if DOPPIO_VECTOR_BYTES\n{}{}#else\n{}#endif\n",
                        kVectorMacro, vectors_, plain_);
  return text;
}

}  // namespace doppio::codegen
