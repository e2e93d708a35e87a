// The small functions and the vector types that generated code is written with.

#ifndef DOPPIO_WORKSPACE_COMPILE_ROUTINES_H_
#define DOPPIO_WORKSPACE_COMPILE_ROUTINES_H_

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "doppio/workspace/compile/program.h"

namespace doppio::codegen {

// The C text of a routine, for a family of types. In it:
//
//   $T, $E   the type, and that of its elements
//   $N       the type's suffix, which ends the routine's name
//   $M, $U   the type of a mask, and the unsigned type for the bits
//   $H       the vector of half as many lanes
//   $F, $L   "f" and "FLT" for float, or "" and "DBL"; for an integer, $L is
//            such as "INT32"
//   $P       what ends an x86 instruction for it: "ps" or "pd"
//   $X, $S   what follows a colon in the name, and the type with that suffix
//   $R       UNROLL, if that is "small"
//   @name    another routine for this type, @@name for its elements, and @<name
//            for $H
struct RoutineText {
  enum Family {
    kFloat = 1,
    kFloat32Vector = 2,
    kFloat64Vector = 4,
    kInteger = 8,  // And bool.
    kVector = kFloat32Vector | kFloat64Vector,
    kAnyFloat = kFloat | kVector,
  };

  std::string_view name;
  int families;
  std::string_view text;
};

// Each is in a file of that name.
std::span<const RoutineText> BasicRoutines();
std::span<const RoutineText> LinearAlgebraRoutines();

// Gathers the routines that one source file needs.
class Routines {
 public:
  // Returns its name in C. One without a text is the C library's function of
  // that name, lane by lane.
  std::string Use(std::string_view name, CType type);
  // Returns the name of the type, or of its masks.
  std::string UseType(CType type, bool is_mask = false);

  // All that have been used, after the macros that they need.
  std::string Text() const;

 private:
  std::string Instantiated(std::string_view text, std::string_view variant,
                           CType type);

  std::set<std::string> defined_;
  // The last takes the place of `vectors_` where there are none.
  std::string scalars_, vectors_, plain_;
};

}  // namespace doppio::codegen

#endif  // DOPPIO_WORKSPACE_COMPILE_ROUTINES_H_
