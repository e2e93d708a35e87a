#ifndef DOPPIO_CORE_ARGUMENT_H_
#define DOPPIO_CORE_ARGUMENT_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/export.h"
#include "doppio/core/tensor.h"

namespace doppio {

// A net as an argument. Only the workspace looks inside.
class NetDef;

// A named constant of an operator. Immutable, and cheap to copy.
class DOPPIO_EXPORT Argument {
 public:
  enum class Kind { kInt, kFloat, kString, kTensor, kNet };

  template <std::integral T>
  Argument(std::string_view name, T value)
      : Argument(name, static_cast<int64_t>(value)) {}
  Argument(std::string_view name, int64_t value);
  Argument(std::string_view name, double value);
  Argument(std::string_view name, std::string_view value);
  Argument(std::string_view name, DType value);  // As its ToDataType number.
  Argument(std::string_view name, std::initializer_list<int64_t> values);
  Argument(std::string_view name, const Shape& values);
  Argument(std::string_view name, std::vector<int64_t> values);
  Argument(std::string_view name, std::vector<double> values);
  Argument(std::string_view name, std::vector<std::string> values);
  Argument(std::string_view name, Tensor value);
  Argument(std::string_view name, std::shared_ptr<const NetDef> value);
  Argument(const Argument&);
  Argument& operator=(const Argument&);
  ~Argument();

  const std::string& name() const;
  Kind kind() const;
  bool is_list() const;

  // The values if they are of that kind, and otherwise none.
  const std::vector<int64_t>& ints() const;
  const std::vector<double>& floats() const;
  const std::vector<std::string>& strings() const;
  const std::shared_ptr<const Tensor>& tensor() const;
  const std::shared_ptr<const NetDef>& net() const;

  // The value for a message or a manual: 3, 0.5, "NCHW", [1, 2].
  std::string ToString() const;
  // Numbers and tensors are compared bit for bit, and nets by identity.
  bool operator==(const Argument& other) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

// Written as {{"axis", 1}, {"order", "NHWC"}, {"pads", {1, 1}}}.
class DOPPIO_EXPORT Arguments {
 public:
  Arguments();
  Arguments(std::initializer_list<Argument> list);
  Arguments(const Arguments&);
  Arguments(Arguments&&) noexcept;
  Arguments& operator=(const Arguments&);
  Arguments& operator=(Arguments&&) noexcept;
  ~Arguments();

  const Argument* Find(std::string_view name) const;  // Null if absent.
  // Replaces any argument of that name.
  void Set(const Argument& argument);
  [[nodiscard]] Arguments With(const Argument& argument) const;
  [[nodiscard]] Arguments Without(std::string_view name) const;

  // Equal for equal arguments, in any order.
  size_t Hash() const;
  bool empty() const { return list_.empty(); }
  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }
  bool operator==(const Arguments& other) const;  // In any order.

 private:
  std::vector<Argument> list_;
};

}  // namespace doppio

#endif  // DOPPIO_CORE_ARGUMENT_H_
