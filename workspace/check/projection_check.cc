// The gradient check for a net that is too large for the whole one. It takes
// two backward passes, and four forward ones for each direction.

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/backward_subject.h"
#include "doppio/workspace/check/differences.h"
#include "doppio/workspace/check/trial.h"

namespace doppio::check {
namespace {

// These are shares of a projection's size. Differences that come as close as
// the first confirm it, and after the second no other spacing is tried.
constexpr double kClose = 1e-4, kVeryClose = 1e-6;
// Rounding moves some of a deep net's units across their kinks.
constexpr double kRoomForFloat32 = 1e-2;
// Of the spacing. The first is short, as a large net always has a kink nearby.
constexpr double kStretches[] = {1.0 / 32, 1.0 / 1024, 1, 1.0 / 32768};

constexpr int kMostHalvings = 16;
constexpr char kAnyDirection[] = "any direction";

// A variable's part of a projection.
struct Term {
  Variable variable;
  double unit = 0;             // The size of its direction's elements.
  double wide = 0, given = 0;  // By the backward pass in float64, and as given.
  double squares = 0;          // Of the products that `wide` sums.
};

class ProjectionCheck {
 public:
  ProjectionCheck(const Subject& subject, Random random)
      : subject_(subject),
        wide_{subject.registry,
              std::make_shared<NetDef>(
                  WithFloatsOf(DType::kFloat64, *subject.net)),
              subject.input_names, subject.output_names,
              InDoublePrecision(subject.inputs)},
        random_(random) {}

  void Check(size_t count, Tally& tally) {
    std::vector<Term> terms = Terms(tally.note);
    if (terms.empty()) return;
    // Like terms go together, so that a large one hides no error in a small
    // one.
    std::ranges::sort(terms, {}, [](const Term& term) {
      return std::pair(term.squares, term.variable.input);
    });
    Differences differences(wide_, derivative_.of);
    count = std::min(count, terms.size());
    tally.smooth.try_emplace(kAnyDirection);
    const auto start = [&](size_t i) {
      return terms.data() + i * terms.size() / count;
    };
    for (size_t i = 0; i < count; ++i)
      Judge(differences, {start(i), start(i + 1)}, tally);
    if (!undecided_.empty())
      tally.note =
          "differences cannot tell the slope along " + NameOf(undecided_);
    ++tally.cases;
  }

 private:
  struct Result {
    double error() const {
      return wide == differences ? 0 : std::abs(wide - differences) / size;
    }
    bool is_confirmed() const { return error() <= kClose; }
    bool is_refuted() const { return std::abs(wide - differences) > tolerance; }
    bool is_wrong() const {
      return is_confirmed()
                 ? !(std::abs(given - wide) <= kRoomForFloat32 * size)
                 : is_refuted();
    }

    double wide = 0, given = 0, size = 0;
    double differences = NAN, tolerance = INFINITY;
  };

  Reals DirectionOf(const Term& term) const {
    const Tensor& x = wide_.inputs[term.variable.input];
    Reals direction = RandomWeights(x.size() * PartsOf(x.dtype()),
                                    random_.Fork(~term.variable.input));
    for (double& d : direction) d *= term.unit;
    if (term.variable.hermitian) MakeHermitian(x.type(), direction);
    return direction;
  }

  // Runs both backward passes as training does, with all rewrites.
  std::vector<Term> Terms(std::string& note) {
    derivative_ = DerivativeOf(subject_, Run(subject_));
    std::vector<Term> terms;
    for (const Variable& variable : derivative_.wrt) {
      const double size = TypicalSize(ToReals(wide_.inputs[variable.input]));
      terms.push_back({variable, size > 0 ? std::min(size, 1.0) : 1});
    }
    for (const Subject* own : {&subject_, &std::as_const(wide_)}) {
      const bool is_wide = own == &wide_;
      const Tensors outputs = InContext(is_wide ? "in float64" : "as given",
                                        [&] { return Run(*own); });
      const auto backward =
          TryBackward(*own, outputs, derivative_, random_, note);
      if (!backward) return {};
      for (size_t i = own->inputs.size();
           is_wide && i < backward->inputs.size(); ++i)
        std::ranges::copy(ToReals(backward->inputs[i]),
                          std::back_inserter(seeds_));
      const Tensors gradients = Run(*backward, {.optimize = true});
      for (size_t k = 0; k < terms.size(); ++k) {
        const Reals g = ToReals(gradients[k]), d = DirectionOf(terms[k]);
        for (size_t i = 0; i < g.size(); ++i) {
          (is_wide ? terms[k].wide : terms[k].given) += g[i] * d[i];
          if (is_wide) terms[k].squares += g[i] * d[i] * g[i] * d[i];
        }
      }
    }
    std::erase_if(terms, [&](const Term& term) {
      const int64_t size = wide_.inputs[term.variable.input].size();
      if (std::isfinite(term.wide)) return size == 0;
      // Such as the exponent of a square, which an exporter stores as a tensor.
      note = "the gradient of " + NameOf({&term, 1}) + " is not finite";
      DOPPIO_ENFORCE(size == 1, "{}", note);
      return true;
    });
    return terms;
  }

  // At the spacing that confirms it best, or else at one that refutes it.
  Result Compare(Differences& differences, std::span<const Term> group) const {
    Result best;
    Moves moves;
    double longest = 0;
    for (const Term& term : group) longest = std::max(longest, term.unit);
    for (const Term& term : group) {
      moves.push_back({term.variable.input, DirectionOf(term)});
      for (double& d : moves.back().direction) d /= longest;
      best.wide += term.wide / longest;
      best.given += term.given / longest;
      best.size += term.squares / (longest * longest);
    }
    best.size = std::max(std::sqrt(best.size), std::abs(best.wide));
    for (const double stretch : kStretches) {
      Result result = best;
      result.differences = 0;
      double variance = 0;
      for (size_t j = 0;
           const Slope& slope : differences.Along(moves, stretch)) {
        result.differences += seeds_[j] * slope.central;
        variance += std::pow(seeds_[j++] * slope.error, 2);
      }
      // The seeds' signs are random, so that errors add as squares do.
      result.tolerance = 4 * std::sqrt(variance);
      if (best.is_confirmed() ? result.error() < best.error()
                              : result.is_confirmed() || result.is_refuted())
        best = result;
      if (best.error() <= kVeryClose) break;
    }
    return best;
  }

  // Halves a group that is wrong, to name the variable. So it does one that is
  // undecided, since one variable on a kink should not excuse all the others.
  void Judge(Differences& differences, std::span<const Term> group,
             Tally& tally) {
    const Result result = Compare(differences, group);
    if (result.is_confirmed() && !result.is_wrong()) {
      tally.smooth[kAnyDirection] += result.size > 0;
      tally.error = std::max(tally.error.value_or(0), result.error());
      return;
    }
    if (group.size() > 1 &&
        (result.is_wrong() || ++halvings_ <= kMostHalvings)) {
      Judge(differences, group.first(group.size() / 2), tally);
      Judge(differences, group.subspan(group.size() / 2), tally);
    } else {
      undecided_.insert(undecided_.end(), group.begin(), group.end());
    }
    if (!result.is_wrong()) return;
    const std::string start = fmt::format(
        "for random output gradients, the gradient along {} is", NameOf(group));
    DOPPIO_ENFORCE(!result.is_confirmed(), "{} {:.7g}, but {:.7g} in float64",
                   start, result.given, result.wide);
    Fail("{} {:.10g}, but differences give {:.10g} (tolerance {:.2g})", start,
         result.wide, result.differences, result.tolerance);
  }

  std::string NameOf(std::span<const Term> group) const {
    const std::string& first = subject_.input_names[group[0].variable.input];
    if (group.size() == 1) return first;
    return fmt::format("{} and {} more", first, group.size() - 1);
  }

  const Subject& subject_;
  Subject wide_;
  Random random_;
  Derivative derivative_;
  Reals seeds_;  // The outputs' gradients, end to end.
  std::vector<Term> undecided_;
  int halvings_ = 0;
};

}  // namespace

void CheckProjections(const Subject& subject, int64_t count, Random random,
                      Tally& tally) {
  ProjectionCheck(subject, random).Check(count, tally);
}

}  // namespace doppio::check
