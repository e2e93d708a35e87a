// Damps the Kronecker factors and inverts them.

#include <array>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/kfac/kfac.h"

namespace doppio::kfac {
namespace {

using train::StepWriter;

// A 0, and then for each Kronecker block why its damping was raised: 0 if it
// was not, or one of these.
constexpr char kRaisedBlob[] = "raised";
constexpr double kAllZero = 1, kNearlySingular = 2;

// All are float64 scalars. The arrays hold the input's side, then the output's.
struct FactorDamping {
  Value is_alive;              // 0 if either factor is all zero, and else 1.
  std::array<Value, 2> added;  // To the diagonal.
  Value is_raised;  // Whether rounding called for more than was asked.
};

// Shares the damping between the factors A and G, as pi sqrt(damping) and
// sqrt(damping) / pi, where pi^2 is the ratio of their mean eigenvalues.
FactorDamping ShareDamping(StepWriter& w, const Block& block, Value damping,
                           const std::array<Value, 2>& traces) {
  const Value is_alive =
      w.Formula("a, g -> a > 1e-30 && g > 1e-30", {traces[0], traces[1]});
  const Value pi = w.Formula(
      fmt::format("a, g, alive -> alive ? sqrt(a / {} / (g / {})) : 1",
                  block.factors[0], block.factors[1]),
      {traces[0], traces[1], is_alive});
  const std::array<Value, 2> shares = {
      w.Formula("damping, pi -> sqrt(damping) * pi", {damping, pi}),
      w.Formula("damping, pi -> sqrt(damping) / pi", {damping, pi})};
  // Below a few roundings of the trace, an eigenvalue means nothing.
  const double rounding = block.dtype() == DType::kFloat32 ? 1e-6 : 1e-14;
  std::array<Value, 2> added;
  for (const int side : {0, 1}) {
    added[side] = w.Formula(
        fmt::format("share, trace, alive -> max(share, {} * alive * trace)",
                    rounding),
        {shares[side], traces[side], is_alive});
  }
  return {is_alive, added,
          w.Formula("a, share_a, g, share_g -> a > share_a || g > share_g",
                    {added[0], shares[0], added[1], shares[1]})};
}

struct FactorInverse {
  Value inverse;
  Value jitter;  // What the factorisation had to add, as a float64 scalar.
};

FactorInverse Invert(StepWriter& w, Value matrix) {
  constexpr int kFactorOutput = 0, kJitterOutput = 2;
  const Values cholesky =
      w.Op("Cholesky", {matrix}, {{"jitter", 1e-6}, {"max_jitter", 1.0}}, 3);
  return {w.Op("CholeskyInverse", {cholesky[kFactorOutput]}),
          w.As(cholesky[kJitterOutput], DType::kFloat64)};
}

}  // namespace

NetDef Kfac::InversesNet() const {
  StepWriter w(workspace_, NetDef());
  Values reasons = {w.Number(0)};  // Concat needs at least one.
  for (const Block& block : layers_.blocks) {
    if (!block.is_kronecker()) continue;
    const DType dtype = block.dtype();
    std::array<Value, 2> diagonals, traces;
    for (const int side : {0, 1}) {
      diagonals[side] = Factor(w, block, side);
      if (!block.is_diagonal[side])
        diagonals[side] = w.Op("MatrixDiagPart", {diagonals[side]});
      traces[side] =
          w.As(w.Op("SumElements", {diagonals[side]}), DType::kFloat64);
    }
    const FactorDamping damping = ShareDamping(w, block, Damping(w), traces);
    const Value is_alive = w.As(damping.is_alive, dtype);
    Value reason =
        w.Formula(fmt::format("alive, raised -> !alive ? {} : raised ? {} : 0",
                              kAllZero, kNearlySingular),
                  {damping.is_alive, damping.is_raised});
    for (const int side : {0, 1}) {
      const Value diagonal = w.Formula(
          "d, alive, added -> d * alive + added",
          {diagonals[side], is_alive, w.As(damping.added[side], dtype)});
      if (block.is_diagonal[side]) {
        // A token that the statistics have not met is taken to be a usual one.
        w.Store(FactorName(block, side, true),
                w.Formula("d, mean, alive -> 1 / (d + mean * alive)",
                          {diagonal, w.Op("AveragedLoss", {diagonals[side]}),
                           is_alive}));
        continue;
      }
      const auto [inverse, jitter] = Invert(
          w, w.Op("MatrixSetDiag",
                  {w.Op("Mul", {Factor(w, block, side), is_alive}), diagonal}));
      w.Store(FactorName(block, side, true), inverse);
      reason =
          w.Formula(fmt::format("reason, jitter -> jitter > 0 ? {} : reason",
                                kNearlySingular),
                    {reason, jitter});
    }
    reasons.push_back(reason);
  }
  w.Store(prefix_ + kRaisedBlob,
          w.Op("Concat", reasons, {{"axis", 0}, {"add_axis", 1}}));
  return w.Finish("inverses", {});
}

void Kfac::ReportRaisedDamping(int64_t step) {
  const Tensor reasons = workspace_.Fetch(prefix_ + kRaisedBlob);
  for (size_t i = 0, next = 1; i < layers_.blocks.size(); ++i) {
    if (!layers_.blocks[i].is_kronecker()) continue;
    const double reason = reasons.data<double>()[next++];
    if (reason == 0 || reported_[i]) continue;
    // A weight that starts as zeros, as in LoRA, sends nothing back at first.
    if (reason == kAllZero && step == 0) continue;
    reported_[i] = true;
    Notice(fmt::format(
        "raised the damping of {}: {}", Join(layers_.blocks[i].names()),
        reason == kAllZero ? "its inputs or gradients are all zero"
                           : "a factor is too nearly singular"));
  }
}

}  // namespace doppio::kfac
