// Reads the parameter list of a Run or a Reference, and makes of it an Overload
// that unpacks the operands. Nothing here is for direct use.

#ifndef DOPPIO_CORE_ADAPTER_H_
#define DOPPIO_CORE_ADAPTER_H_

#include <algorithm>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "doppio/core/operands.h"

namespace doppio::internal {

enum class Role : uint8_t { kContext, kRandom, kInput, kOutput };

struct Parameter {
  Role role;
  DTypeSet types = 0;
  bool variadic = false;
};

// clang-format off
template <class P> constexpr Parameter kParameter = P::this_is_no_parameter_of_Run;
template <> inline constexpr Parameter kParameter<Context> = {Role::kContext};
template <> inline constexpr Parameter kParameter<Random> = {Role::kRandom};
template <> inline constexpr Parameter kParameter<AnyIn> = {Role::kInput, kAnyType};
template <> inline constexpr Parameter kParameter<Indices> = {Role::kInput, kIndexTypes};
template <> inline constexpr Parameter kParameter<AnyOut> = {Role::kOutput, kAnyType};
template <class T> constexpr Parameter kParameter<In<T>> = {Role::kInput, SetOf(kDTypeOf<T>)};
template <class T> constexpr Parameter kParameter<Out<T>> = {Role::kOutput, SetOf(kDTypeOf<T>)};
template <class T> constexpr Parameter kParameter<Result<T>> = kParameter<Out<T>>;
template <class V> constexpr Parameter kParameter<Each<V>> = {kParameter<V>.role, kParameter<V>.types, true};
// clang-format on

// `position` counts the earlier parameters of the same role.
template <class P>
[[gnu::always_inline]] inline decltype(auto) Unpack(const Context& ctx,
                                                    const Operands& operands,
                                                    int position) {
  constexpr Parameter kThis = kParameter<P>;
  if constexpr (kThis.role == Role::kContext) {
    return ctx;
  } else if constexpr (kThis.role == Role::kRandom) {
    return Random(operands.random);
  } else if constexpr (kThis.variadic && kThis.role == Role::kInput) {
    return P(operands.inputs + position,
             std::max(0, operands.num_inputs - position));
  } else if constexpr (kThis.role == Role::kInput) {
    return P(operands.inputs + position);
  } else if constexpr (std::is_constructible_v<P, Tensor*>) {
    return P(operands.results + position);
  } else if constexpr (std::is_constructible_v<P, Tensor*, int>) {
    return P(operands.results + position,
             std::max(0, operands.num_outputs - position));
  } else if constexpr (kThis.variadic) {
    return P(operands.outputs + position,
             std::max(0, operands.num_outputs - position));
  } else {
    return P(operands.outputs + position);
  }
}

// An Overload as a constant.
struct RawOverload {
  std::optional<DType> type;
  std::span<const Parameter> parameters;
  void (*call)(const void*, const Context&, const Operands&);
};

template <class Op, auto kMethod, class Method = decltype(kMethod)>
struct Adapter;  // The method must be const and return void.

template <class Op, auto kMethod, class Base, class... Ps>
struct Adapter<Op, kMethod, void (Base::*)(Ps...) const> {
  static constexpr Parameter kParameters[] = {
      kParameter<std::remove_cvref_t<Ps>>...};

  static consteval int Position(size_t index) {
    int position = 0;
    for (size_t i = 0; i < index; ++i) {
      position += kParameters[i].role == kParameters[index].role;
    }
    return position;
  }

  template <size_t... kIndex>
  static void Call(const void* op, const Context& ctx,
                   const Operands& operands) {
    const Base* base = static_cast<const Op*>(op);
    (base->*kMethod)(
        Unpack<std::remove_cvref_t<Ps>>(ctx, operands, Position(kIndex))...);
  }

  template <size_t... kIndex>
  [[gnu::cold]] static void CallCold(const void* op, const Context& ctx,
                                     const Operands& operands) {
    Call<kIndex...>(op, ctx, operands);
  }

  template <bool kCold, size_t... kIndex>
  static constexpr RawOverload Make(std::optional<DType> type,
                                    std::index_sequence<kIndex...>) {
    if constexpr (kCold) {
      return {type, kParameters, &CallCold<kIndex...>};
    } else {
      return {type, kParameters, &Call<kIndex...>};
    }
  }
  static constexpr RawOverload Make(std::optional<DType> type = std::nullopt) {
    return Make<false>(type, std::index_sequence_for<Ps...>());
  }
  // The method is then built for size.
  static constexpr RawOverload MakeCold(
      std::optional<DType> type = std::nullopt) {
    return Make<true>(type, std::index_sequence_for<Ps...>());
  }
};

// The type in which a reference works.
template <class T>
using Wide = std::conditional_t<
    kIsComplex<T>, Complex128,
    std::conditional_t<std::is_floating_point_v<T>, double, int64_t>>;

}  // namespace doppio::internal

#endif  // DOPPIO_CORE_ADAPTER_H_
