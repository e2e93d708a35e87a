// Expressions from and to text.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <locale>
#include <numbers>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/operators/kernels/formula/expression.h"

namespace doppio::kernels {
namespace {

using enum Function;
constexpr int kUnaryPrecedence = 7;
constexpr int kDeepest = 200;

bool IsNamePart(char c) {
  return std::isalnum(c, std::locale::classic()) || c == '_';
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  Expression Parse() {
    do {
      Define(Name(), static_cast<int>(names_.size()));
    } while (Take(","));
    Expect("->");
    made_ = Expression(static_cast<int>(names_.size()));
    for (auto lets = std::ranges::count(rest_, ';'); lets > 0; --lets) {
      const std::string_view name = Name();
      Expect("=");
      Define(name, Choice());
      Expect(";");
    }
    do {
      made_.results.push_back(Choice());
    } while (Take(","));
    if (!rest_.empty()) Refuse("expected an operator");
    return std::move(made_);
  }

 private:
  // Constants are float64, so an int64 that is not one is the sum of two.
  int Literal(std::string_view spelling, double number) {
    int64_t whole = 0;
    const auto [end, error] =
        std::from_chars(spelling.begin(), spelling.end(), whole);
    if (error != std::errc() || end != spelling.end() ||
        static_cast<uint64_t>(number) == static_cast<uint64_t>(whole)) {
      return made_.Constant(number);
    }
    const int64_t low_bits = whole % 1024;
    const int high = made_.Constant(static_cast<double>(whole - low_bits));
    return made_.Apply(kAdd, high,
                       made_.Constant(static_cast<double>(low_bits)));
  }

  [[noreturn]] void Refuse(std::string_view cause) const {
    Fail("formula \"{:.200}\", character {}: {}", text_,
         text_.size() - rest_.size() + 1, cause);
  }

  void SkipSpace() {
    rest_.remove_prefix(
        std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }
  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void Expect(std::string_view token) {
    if (!Take(token)) Refuse(fmt::format("expected \"{}\"", token));
  }

  std::string_view Name() {
    SkipSpace();
    const std::string_view name(rest_.begin(),
                                std::ranges::find_if_not(rest_, IsNamePart));
    if (name.empty() || std::isdigit(name[0], std::locale::classic()))
      Refuse("expected a name");
    rest_.remove_prefix(name.size());
    return name;
  }
  void Define(std::string_view name, int term) {
    if (std::ranges::count(names_, name, &Named::first) > 0) {
      Refuse(fmt::format("\"{}\" is defined twice", name));
    }
    if (names_.size() >= Expression::kMostTerms) Refuse("too many names");
    names_.emplace_back(name, term);
  }

  int Choice() {
    if (++depth_ > kDeepest) Refuse("it is nested too deeply");
    int result = Binary(2);
    if (Take("?")) {
      const int yes = Choice();
      Expect(":");
      result = made_.Apply(kSelect, result, yes, Choice());
    }
    --depth_;
    return result;
  }

  int Binary(int precedence) {
    if (precedence == kUnaryPrecedence) return Unary();
    struct Infix {
      std::string_view token;
      Function function;
      bool swapped = false;
    };
    static constexpr Infix kInfixes[] = {
        {"||", kOr},      {"&&", kAnd},       {"==", kEqual},
        {"!=", kUnequal}, {"<=", kAtMost},    {">=", kAtMost, true},
        {"<", kLess},     {">", kLess, true}, {"+", kAdd},
        {"-", kSub},      {"*", kMul},        {"/", kDiv}};
    int left = Binary(precedence + 1);
    for (bool first = true;; first = false) {
      const Infix* infix =
          std::ranges::find_if(kInfixes, [&](const Infix& one) {
            return InfoOf(one.function).precedence == precedence &&
                   Take(one.token);
          });
      if (infix == std::end(kInfixes)) return left;
      if (!first && precedence == InfoOf(kLess).precedence) {
        Refuse("comparisons do not chain; join them with &&");
      }
      int right = Binary(precedence + 1);
      if (infix->swapped) std::swap(left, right);
      left = made_.Apply(infix->function, left, right);
    }
  }

  int Unary() {
    const bool minus = Take("-");
    if (!minus && !Take("!")) return Atom();
    if (++depth_ > kDeepest) Refuse("it is nested too deeply");
    const int operand = Unary();
    --depth_;
    return made_.Apply(minus ? kNeg : kNot, operand);
  }

  int Atom() {
    if (Take("(")) {
      const int inner = Choice();
      Expect(")");
      return inner;
    }
    if (rest_.find_first_of("0123456789.") == 0) {
      double number = 0;
      const auto [end, error] =
          std::from_chars(rest_.begin(), rest_.end(), number);
      if (error != std::errc()) Refuse("that is no float64 number");
      const std::string_view spelling(rest_.begin(), end);
      rest_ = {end, rest_.end()};
      return Literal(spelling, number);
    }
    const std::string_view name = Name();
    if (Take("(")) return Call(name);
    const auto named = std::ranges::find(names_, name, &Named::first);
    if (named != names_.end()) return named->second;
    if (name == "pi") return made_.Constant(std::numbers::pi);
    if (name == "inf")
      return made_.Constant(std::numeric_limits<double>::infinity());
    if (name == "nan")
      return made_.Constant(std::numeric_limits<double>::quiet_NaN());
    Refuse(fmt::format("\"{}\" is not defined", name));
  }

  int Call(std::string_view name) {
    const auto info = std::ranges::find(Functions(), name, &FunctionInfo::name);
    if (info == Functions().end()) {
      std::vector<std::string> known;
      for (const FunctionInfo& one : Functions()) known.emplace_back(one.name);
      Refuse(fmt::format("there is no function \"{}\"{}", name,
                         Suggestion(name, known)));
    }
    const int a = Choice();
    if (info->arity == 2) Expect(",");
    const int b = info->arity == 2 ? Choice() : 0;
    Expect(")");
    return made_.Apply(static_cast<Function>(info - Functions().begin()), a, b);
  }

  using Named = std::pair<std::string_view, int>;
  std::string_view text_, rest_;
  std::vector<Named> names_;
  Expression made_;
  int depth_ = 0;
};

struct Text {
  std::string Within(int least) const {
    return precedence < least ? "(" + text + ")" : text;
  }

  std::string text;
  int precedence = kUnaryPrecedence + 1;
};

Text TextOf(const Term& term, const std::vector<Text>& texts) {
  if (term.function == kConstant) {
    return {fmt::format("{}", term.constant),
            kUnaryPrecedence + !std::signbit(term.constant)};
  }
  const FunctionInfo& info = InfoOf(term.function);
  const Text &a = texts[term.slots[0]], &b = texts[term.slots[1]];
  const int p = info.precedence;
  if (p == 0) {
    return {fmt::format("{}({})", info.name,
                        info.arity == 1 ? a.text : a.text + ", " + b.text)};
  }
  if (info.arity == 1)
    return {fmt::format("{}{}", info.name, a.Within(p + 1)), p};
  if (info.arity == 3) {
    return {fmt::format("{} ? {} : {}", a.Within(p + 1), b.Within(p + 1),
                        texts[term.slots[2]].text),
            p};
  }
  const bool chains = p != InfoOf(kLess).precedence;
  return {fmt::format("{} {} {}", a.Within(p + !chains), info.name,
                      b.Within(p + 1)),
          p};
}

}  // namespace

Expression Expression::Parse(std::string_view text) {
  return Parser(text).Parse();
}

std::string Expression::ToString() const {
  const std::vector<bool> needed = Needed(results);
  std::vector<int> uses(size());
  for (const int result : results) ++uses[result];
  for (int i = 0; i < size(); ++i) {
    for (const int operand : terms_[i].operands()) uses[operand] += needed[i];
  }
  std::vector<Text> texts(size());
  std::vector<std::string> parts;
  for (int i = 0; i < num_inputs_; ++i) {
    parts.push_back(num_inputs_ <= 26
                        ? std::string(1, static_cast<char>('a' + i))
                        : fmt::format("x{}", i));
    texts[i].text = parts.back();
  }
  std::string whole = Join(parts) + " -> ";
  for (int i = num_inputs_, lets = 0; i < size(); ++i) {
    if (!needed[i]) continue;
    texts[i] = TextOf(terms_[i], texts);
    // Naming what is long also keeps the nesting within the parser's limit.
    if ((uses[i] > 1 && terms_[i].function != kConstant) ||
        texts[i].text.size() > kDeepest / 2) {
      const std::string name = fmt::format("t{}", ++lets);
      whole += fmt::format("{} = {}; ", name, texts[i].text);
      texts[i] = {name};
    }
  }
  parts.clear();
  for (const int result : results) parts.push_back(texts[result].text);
  return whole + Join(parts);
}

}  // namespace doppio::kernels
