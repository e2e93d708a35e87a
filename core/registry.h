#ifndef DOPPIO_CORE_REGISTRY_H_
#define DOPPIO_CORE_REGISTRY_H_

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/adapter.h"
#include "doppio/core/export.h"
#include "doppio/core/schema.h"

namespace doppio {

class Builder;
class GradientBuilder;
class Samples;
class Shapes;
struct OperatorKind;

// Operators by name. It must outlive the workspaces and graphs that use it.
// Const methods are safe from several threads. A copy is independent.
class DOPPIO_EXPORT Registry {
 public:
  // Registers the struct Op for the element types listed, or if none is for
  // all eight that are computed in. Each operator starts as a copy of
  // `prototype`, so that one struct can serve a family. Throws if the name is
  // taken or the methods do not fit the schema. docs/architecture.md describes
  // the methods.
  template <class Op, class... Types>
  [[gnu::cold]] void Add(std::string_view name, Op prototype = Op());

  // The same for float and double, and for those and the complex types.
  template <class Op>
  void AddReal(std::string_view name, Op prototype = Op()) {
    Add<Op, float, double>(name, std::move(prototype));
  }
  template <class Op>
  void AddRealAndComplex(std::string_view name, Op prototype = Op()) {
    Add<Op, float, double, Complex64, Complex128>(name, std::move(prototype));
  }

  // OperatorKind is the library's own type. A program needs these only to ask
  // whether a name is registered. Replace adds an operator, or takes the place
  // of the one with its name, which no graph or net may still use.
  void Replace(OperatorKind kind);
  const OperatorKind* Find(std::string_view name) const;  // Null if unknown.
  const OperatorKind& Get(std::string_view name) const;   // Throws if unknown.
  // Sorted, and without the operators that only passes may emit.
  std::vector<std::string> Names() const;
  // All of them, in that order.
  std::vector<const OperatorKind*> Kinds() const;

 private:
  using Raw = internal::RawOverload;

  // Keeps all that need not be a template out of each operator's build.
  struct Methods {
    OperatorObject (*clone)(const void*);
    size_t size;
    void (*describe)(void*, Schema&);
    void (*parse)(void*) = nullptr;
    void (*prepare)(void*, Shapes&) = nullptr;
    void (*expand)(const void*, Builder&) = nullptr;
    void (*gradient)(const void*, GradientBuilder&) = nullptr;
    void (*examples)(const void*, Samples&) = nullptr;
    void (*run_on_blobs)(void*, const BlobOperands&) = nullptr;
    Raw runs[kNumComputedDTypes] = {};
    Raw references[kNumComputedDTypes] = {};
  };
  void Insert(std::string_view name, const void* prototype,
              std::initializer_list<DType> types, const Methods& methods);

  std::vector<std::shared_ptr<const OperatorKind>> kinds_;  // Sorted by name.
};

namespace internal {

// What only a cold function calls is built for size. g++ loses that mark when
// it turns a lambda into a pointer.
template <class Op>
[[gnu::cold]] void CallDescribe(void* op, Schema& s) {
  static_cast<Op*>(op)->Describe(s);
}
template <class Op>
[[gnu::cold]] void CallExpand(const void* op, Builder& b) {
  static_cast<const Op*>(op)->Expand(b);
}
template <class Op>
[[gnu::cold]] void CallGradient(const void* op, GradientBuilder& g) {
  static_cast<const Op*>(op)->Gradient(g);
}
template <class Op>
[[gnu::cold]] void CallExamples(const void* op, Samples& s) {
  static_cast<const Op*>(op)->Examples(s);
}

}  // namespace internal

template <class Op, class... Types>
void Registry::Add(std::string_view name, Op prototype) {
  using internal::Adapter;
  using internal::Wide;
  if constexpr (sizeof...(Types) == 0) {
    Add<Op, float, double, Complex64, Complex128, int32_t, int64_t, uint8_t,
        bool>(name, std::move(prototype));
  } else {
    static_assert((!IsNarrow(kDTypeOf<Types>) && ...),
                  "a narrow type is taken by a port that is marked kNarrow");
    Methods m = {[](const void* op) {
                   return OperatorObject(
                       new Op(*static_cast<const Op*>(op)),
                       [](void* old) { delete static_cast<Op*>(old); });
                 },
                 sizeof(Op), &internal::CallDescribe<Op>};
    if constexpr (requires { &Op::ParseArguments; }) {
      m.parse = [](void* op) { static_cast<Op*>(op)->ParseArguments(); };
    }
    if constexpr (requires { &Op::Prepare; }) {
      m.prepare = [](void* op, Shapes& s) { static_cast<Op*>(op)->Prepare(s); };
    }
    if constexpr (requires { &Op::Expand; }) {
      m.expand = &internal::CallExpand<Op>;
    }
    if constexpr (requires { &Op::Gradient; }) {
      m.gradient = &internal::CallGradient<Op>;
    }
    if constexpr (requires { &Op::Examples; }) {
      m.examples = &internal::CallExamples<Op>;
    }
    if constexpr (requires { &Op::RunOnBlobs; }) {
      m.run_on_blobs = [](void* op, const BlobOperands& operands) {
        static_cast<Op*>(op)->RunOnBlobs(operands);
      };
    }
    [[maybe_unused]] Raw* next = m.runs;
    if constexpr (requires { &Op::Run; }) {
      *next = Adapter<Op, &Op::Run>::Make();
    } else if constexpr ((requires { &Op::template Run<Types>; } && ...)) {
      ((*next++ = Adapter<Op, &Op::template Run<Types>>::Make(kDTypeOf<Types>)),
       ...);
    }
    next = m.references;
    if constexpr (requires { &Op::Reference; }) {
      *next = Adapter<Op, &Op::Reference>::MakeCold();
    } else if constexpr ((requires { &Op::template Reference<Wide<Types>>; } &&
                          ...)) {
      ((*next++ = Adapter<Op, &Op::template Reference<Wide<Types>>>::MakeCold(
            kDTypeOf<Wide<Types>>)),
       ...);
    }
    Insert(name, &prototype, {kDTypeOf<Types>...}, m);
  }
}

}  // namespace doppio

#endif  // DOPPIO_CORE_REGISTRY_H_
