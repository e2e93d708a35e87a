// Turns an expression into instructions on registers.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory_resource>

#include "doppio/core/error.h"
#include "doppio/core/tensor.h"
#include "doppio/operators/kernels/formula/program.h"

namespace doppio::kernels {

using enum Function;

// In bytes. A long body needs many registers, which must all fit the first
// cache.
constexpr int64_t kSmallBlock = 1024, kLargeBlock = 4096;

class FormulaCompiler {
 public:
  FormulaCompiler(const Context& ctx, const Expression& expression, DType dtype,
                  FormulaProgram& program)
      : ctx_(ctx),
        dtype_(dtype),
        program_(program),
        results_(expression.results.begin(), expression.results.end(), &pool_) {
    values_.reserve(expression.size() + results_.size());
    for (int i = 0; i < expression.size(); ++i)
      values_.push_back({expression[i]});
  }

  void Compile(std::span<const Shape> inputs, const Shape& output,
               const std::vector<bool>& wanted) {
    CountUses(wanted);
    program_.arrays_.reserve(inputs.size());
    program_.axes_.reserve(2 * inputs.size());
    program_.body_.reserve(values_.size() - inputs.size() + results_.size());
    program_.last_read_.assign(inputs.size(), -1);
    program_.written_.assign(results_.size(), -1);
    for (Value& value : values_) {
      if (value.uses == 0) continue;
      const int port = value.term.slots[0];
      value.varies = value.term.function == kInput && inputs[port].size() != 1;
      for (const int operand : value.term.operands())
        value.varies |= values_[operand].varies;
      if (value.term.function == kInput) BindInput(value, inputs[port], output);
      if (value.term.function == kConstant) BindConstant(value);
    }
    for (int k = 0; k < std::ssize(results_); ++k) {
      if (wanted[k]) BindOutput(k);
    }
    if (dtype_ == DType::kFloat32) ContractGelus();
    ContractProducts();
    // The prelude's registers are settled before the body takes any.
    for (Value& value : values_) {
      if (value.IsComputed() && !value.varies) Emit(value);
    }
    for (const Value& value : values_) {
      if (value.IsComputed() && !value.varies)
        program_.hoisted_.push_back(value.reg);
    }
    for (Value& value : values_) {
      if (value.IsComputed() && value.varies) Emit(value);
    }
  }

 private:
  struct Value {
    bool IsComputed() const { return uses > 0 && !term.operands().empty(); }

    Term term;
    int uses = 0;
    bool varies = false;
    int reg = -1;
    int output = -1;
  };

  void CountUses(const std::vector<bool>& wanted) {
    const auto skip_conj = [&](int& i) {
      while (!IsComplex(dtype_) && values_[i].term.function == kConj)
        i = values_[i].term.slots[0];
    };
    for (size_t k = 0; k < results_.size(); ++k) {
      skip_conj(results_[k]);
      values_[results_[k]].uses += wanted[k];
    }
    for (size_t i = values_.size(); i-- > 0;) {
      Term& term = values_[i].term;
      for (size_t k = 0; values_[i].uses > 0 && k < term.operands().size();
           ++k) {
        skip_conj(term.slots[k]);
        ++values_[term.slots[k]].uses;
      }
    }
  }

  void BindInput(Value& value, const Shape& shape, const Shape& output) {
    value.reg = program_.num_registers_++;
    std::vector<FormulaProgram::Axis>& axes = program_.axes_;
    FormulaProgram::Binding binding = {value.term.slots[0], value.reg,
                                       static_cast<int>(axes.size())};
    int64_t stride = 1;
    for (int axis = -1; axis >= -output.rank(); --axis) {
      if (output[axis] == 1) continue;
      const bool repeats = axis < -shape.rank() || shape[axis] == 1;
      if (binding.num_axes > 0 && repeats == (axes.back().stride == 0)) {
        axes.back().extent *= output[axis];
      } else {
        axes.push_back({output[axis], repeats ? 0 : stride});
        ++binding.num_axes;
      }
      if (!repeats) stride *= output[axis];
    }
    const int64_t bytes = SizeOf(dtype_);
    if (binding.num_axes == 2 && axes[binding.first_axis].stride == 1 &&
        shape.size() * bytes <= kSmallBlock - kWidestVector &&
        output.size() * bytes >= 2 * kLargeBlock) {
      binding.period = shape.size();
      ++program_.num_registers_;
    }
    (value.varies ? program_.arrays_ : program_.scalars_).push_back(binding);
  }

  void BindConstant(Value& value) {
    value.reg = program_.num_registers_++;
    FormulaProgram::Constant constant = {{}, value.reg};
    const double number = value.term.constant;
    alignas(Complex128) char element[sizeof(Complex128)];
    double back = 0;
    CastElements(DType::kFloat64, &number, dtype_, element, 1);
    CastElements(dtype_, element, DType::kFloat64, &back, 1);
    DOPPIO_ENFORCE(IsFloat(dtype_) || back == number, "{} is no {}", number,
                   dtype_);
    for (int i = 0; i < kWidestVector; ++i)
      constant.bytes[i] = element[i & (SizeOf(dtype_) - 1)];
    program_.constants_.push_back(constant);
  }

  // An instruction writes straight into the output; failing that, a copy does.
  void BindOutput(int k) {
    int i = results_[k];
    if (!values_[i].varies || values_[i].reg >= 0) {
      values_.push_back({{kCopy, {i}}, 1, true});
      i = static_cast<int>(values_.size()) - 1;
    }
    values_[i].reg = program_.num_registers_++;
    values_[i].output = k;
    program_.outputs_.push_back({k, values_[i].reg});
  }

  // A term as the product of those that vary and of numbers that do not. It
  // looks through the products that nothing else needs.
  struct Factors {
    std::array<int, 2> varying = {-1, -1};
    int num_varying = 0;
    std::array<std::pair<Function, int>, 4> numbers = {};  // kMul or kDiv.
    int num_numbers = 0;
    std::array<int, 6> absorbed = {};
    int num_absorbed = 0;
  };

  bool Factorize(int i, Function how, Factors& factors) const {
    const Value& value = values_[i];
    const Function function = value.term.function;
    if (!value.varies) {
      if (factors.num_numbers == std::ssize(factors.numbers)) return false;
      factors.numbers[factors.num_numbers++] = {how, i};
      return true;
    }
    if (how == kDiv) return false;
    if ((function == kMul || function == kDiv) &&
        factors.num_absorbed < std::ssize(factors.absorbed) &&
        (factors.num_absorbed == 0 || (value.uses == 1 && value.output < 0))) {
      factors.absorbed[factors.num_absorbed++] = i;
      return Factorize(value.term.slots[0], kMul, factors) &&
             Factorize(value.term.slots[1], function, factors);
    }
    if (factors.num_varying == std::ssize(factors.varying)) return false;
    factors.varying[factors.num_varying++] = i;
    return true;
  }

  // Appends a term that does not vary. Its operands' uses move to it.
  int Hoisted(Function function, int a, int b) {
    values_.push_back({{function, {a, b}}, 1});
    return static_cast<int>(values_.size()) - 1;
  }

  int ProductOfNumbers(const Factors& factors) {
    values_.push_back({{kConstant, {}, 1}, 1});
    BindConstant(values_.back());
    int product = static_cast<int>(values_.size()) - 1;
    for (int k = 0; k < factors.num_numbers; ++k) {
      product =
          Hoisted(factors.numbers[k].first, product, factors.numbers[k].second);
    }
    return product;
  }

  // If term i is 1 + erf(u) and nothing else needs its parts, returns u.
  int ErfArgument(int i) const {
    const auto is_private = [&](int k, Function function) {
      return values_[k].term.function == function && values_[k].uses == 1 &&
             values_[k].output < 0;
    };
    for (int k = 0; k < 2 && is_private(i, kAdd); ++k) {
      const int erf = values_[i].term.slots[k];
      const Term& one = values_[values_[i].term.slots[1 - k]].term;
      if (is_private(erf, kErf) && one.function == kConstant &&
          one.constant == 1) {
        const int u = values_[erf].term.slots[0];
        return is_private(u, kMul) || is_private(u, kDiv) ? u : -1;
      }
    }
    return -1;
  }

  // Makes one instruction of c x (1 + erf(k x)), in any order of the factors.
  void ContractGelus() {
    const auto is_erf = [](const Value& v) { return v.term.function == kErf; };
    if (std::ranges::none_of(values_, is_erf)) return;
    for (int i = static_cast<int>(values_.size()); i-- > 0;) {
      Factors outer;
      if (!values_[i].IsComputed() || !Factorize(i, kMul, outer) ||
          outer.num_varying != 2)
        continue;
      for (int k = 0; k < 2; ++k) {
        const int sum = outer.varying[k], x = outer.varying[1 - k],
                  u = ErfArgument(sum);
        Factors inner;
        if (u < 0 || !Factorize(u, kMul, inner) || inner.num_varying != 1 ||
            inner.varying[0] != x)
          continue;
        for (const Factors* factors : {&outer, &inner}) {
          for (int a = factors == &outer; a < factors->num_absorbed; ++a)
            values_[factors->absorbed[a]].uses = 0;
        }
        for (const int part : values_[sum].term.operands())
          --values_[part].uses;
        values_[sum].uses = 0;
        --values_[x].uses;
        const int scale = ProductOfNumbers(inner),
                  gain = ProductOfNumbers(outer);
        values_[i].term = {kGelu, {x, scale, gain}};
        break;
      }
    }
  }

  void ContractProducts() {
    if (!InfoOf(kMulAdd).Takes(dtype_)) return;
    for (Value& sum : values_) {
      for (int k = 0; k < 2 && sum.uses > 0 && sum.term.function == kAdd; ++k) {
        Value& product = values_[sum.term.slots[k]];
        if (product.term.function != kMul || product.uses > 1 ||
            !product.varies)
          continue;
        sum.term = {kMulAdd,
                    {product.term.slots[0], product.term.slots[1],
                     sum.term.slots[1 - k]}};
        product.uses = 0;
      }
    }
  }

  void Emit(Value& value) {
    const Function function = value.term.function;
    const FunctionInfo& info = InfoOf(function);
    DOPPIO_ENFORCE(info.Takes(dtype_), "\"{}\" is not defined for {}",
                   info.name, dtype_);
    const Loop vector = VectorLoop(ctx_, function, dtype_);
    FormulaProgram::Instruction instruction = {
        vector ? vector : ScalarLoop(function, dtype_), {}, 0};
    if (vector) instruction.padding = VectorBytes(ctx_) - 1;
    instruction.operands.fill(values_[value.term.slots[0]].reg);
    const int position =
        value.varies ? static_cast<int>(program_.body_.size()) : -1;
    for (int k = 0; k < info.arity; ++k) {
      Value& operand = values_[value.term.slots[k]];
      instruction.operands[k] = operand.reg;
      if (operand.term.function == kInput && operand.varies) {
        program_.last_read_[operand.term.slots[0]] = position;
      }
      if (--operand.uses == 0 && operand.varies == value.varies &&
          operand.output < 0 && !operand.term.operands().empty()) {
        free_.push_back(operand.reg);
      }
    }
    if (value.output >= 0) {
      program_.written_[value.output] = position;
    } else if (free_.empty()) {
      value.reg = program_.num_registers_++;
    } else {
      value.reg = free_.back();
      free_.pop_back();
    }
    instruction.result = value.reg;
    if (value.varies) {
      program_.body_.push_back(instruction);
      program_.nanoseconds_ += info.nanoseconds * (vector ? 1 : 4);
    } else {
      program_.prelude_.push_back(instruction);
    }
    program_.may_fail_ |=
        (function == kDiv || function == kPow || function == kFmod) &&
        !IsFloat(dtype_);
  }

  const Context& ctx_;
  DType dtype_;
  FormulaProgram& program_;
  // Each new shape compiles its formulas again, and most of them are short.
  std::array<std::byte, 2048> room_;
  std::pmr::monotonic_buffer_resource pool_{room_.data(), room_.size()};
  std::pmr::vector<int> results_;
  std::pmr::vector<Value> values_{&pool_};
  std::pmr::vector<int> free_{&pool_};
};

FormulaProgram::FormulaProgram(const Context& ctx, const Expression& expression,
                               DType dtype, std::span<const Shape> inputs,
                               const Shape& output,
                               const std::vector<bool>& wanted)
    : size_(output.size()), element_bytes_(SizeOf(dtype)) {
  FormulaCompiler(ctx, expression, dtype, *this)
      .Compile(inputs, output, wanted);
  if (ctx.device->is_accelerator()) {
    flat_ = Flatten(expression, dtype, inputs, output, wanted);
    has_kernel_ = flat_ != nullptr;
  }
  constexpr double kNanosecondsToMoveAByte = 0.015;
  nanoseconds_ += kNanosecondsToMoveAByte * element_bytes_ *
                  (arrays_.size() + outputs_.size());
  const int64_t block_bytes = body_.size() <= 2 ? kLargeBlock : kSmallBlock;
  block_size_ = std::clamp(RoundUp(size_ * element_bytes_, kWidestVector),
                           kWidestVector, block_bytes) /
                element_bytes_;
}

FormulaProgram FormulaProgram::ForBlocks(const Context& ctx,
                                         const Expression& expression,
                                         DType dtype,
                                         const std::vector<bool>& varies) {
  DOPPIO_ENFORCE(expression.size() <= kMostTermsForBlocks &&
                     expression.results.size() == 1 &&
                     expression.num_inputs() == std::ssize(varies),
                 "the formula must have {} inputs, one result and at most {} "
                 "terms",
                 varies.size(), kMostTermsForBlocks);
  const Shape block = {kSmallBlock};
  std::vector<Shape> inputs;
  for (const bool is_block : varies)
    inputs.push_back(is_block ? block : Shape());
  return {ctx, expression, dtype, inputs, block, {true}};
}

}  // namespace doppio::kernels
