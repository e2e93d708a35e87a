// Types, numbers, names and users' text as C spells them.

#ifndef DOPPIO_WORKSPACE_COMPILE_C_TEXT_H_
#define DOPPIO_WORKSPACE_COMPILE_C_TEXT_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "doppio/workspace/compile/program.h"

namespace doppio::codegen {

// "f32" or "f32x16", which ends the names of its routines.
std::string SuffixOf(CType type);
// "float" or "f32x16"
std::string TypeName(CType type);

// That of Term::bits.
std::string Literal(DType dtype, int64_t bits);

// Printable ASCII that stays text in a comment.
std::string Escaped(std::string_view text);
std::string StringLiteral(std::string_view text);
// A comment, in lines of 80 columns where its words allow that.
std::string Comment(std::string_view text, int indent = 0);

// Whether a program may declare it, in C and in C++.
bool IsFreeIdentifier(std::string_view name);

// Gives each thing an identifier of its own, in lower case. It is none that the
// languages, the C library's macros or the generated code itself use.
class Identifiers {
 public:
  // `prefix` stays as it is. It must be a free identifier, or empty.
  std::string New(std::string_view text, std::string_view prefix = "");

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_C_TEXT_H_
