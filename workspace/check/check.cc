#include "doppio/workspace/check/check.h"

#include <algorithm>
#include <chrono>
#include <locale>
#include <optional>

#include "doppio/core/error.h"
#include "doppio/core/internal/operator_kind.h"
#include "doppio/core/internal/text.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/check/draw.h"
#include "doppio/workspace/check/failure_files.h"
#include "doppio/workspace/check/test_device.h"
#include "doppio/workspace/graph/graph.h"
#include "doppio/workspace/workspace.h"

namespace doppio {
namespace check {
namespace {

constexpr int kMostShrinkingSteps = 200;

// Differentiation, widening and the checks themselves emit built-in operators,
// as do most gradient rules.
Registry WithBuiltins(Registry registry) {
  for (const std::string& name : DefaultRegistry().Names()) {
    if (!registry.Find(name)) registry.Replace(DefaultRegistry().Get(name));
  }
  return registry;
}

// What is wrong, if anything is. Throws if the check lacks an operator.
std::optional<std::string> Attempt(Check check, const Trial& trial,
                                   const CheckOptions& options, Tally& tally) {
  constexpr decltype(&CheckContract) kFunctions[] = {
      nullptr,      CheckContract, CheckReference,
      CheckDevices, CheckGradient, CheckSecond};
  if (!trial.refusal.empty() && check != Check::kContract) return {};
  // At a tie the result itself may be a matter of choice, as an eigenvector is.
  if (trial.tied && check < Check::kDevice) return {};
  try {
    kFunctions[static_cast<int>(check)](trial, options, tally);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound) throw;
    return error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
  return {};
}

std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char c) {
    return std::isalnum(c, std::locale::classic()) || c == '/' || c == '.' ||
           c == '_' || c == '-';
  });
  if (plain) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

// Takes trials through the checks, and keeps the first failure of each.
class Examination {
 public:
  Examination(std::string name, const CheckOptions& options)
      : options_(options), report_{std::move(name)} {
    DOPPIO_ENFORCE(options.seeds > 0, "the seeds must be 1 or more, got {}",
                   options.seeds);
    DOPPIO_ENFORCE(options.threads > 0, "the threads must be 1 or more, got {}",
                   options.threads);
    DOPPIO_ENFORCE(options.projections >= 0,
                   "the projections must not be negative, got {}",
                   options.projections);
    CheckedAdd(options.first_seed, options.seeds);
    if (options_.devices.empty()) {
      options_.devices = Devices();
      options_.devices.push_back(&TestDevice());
      options_.devices.push_back(&ThreadingTestDevice());
    }
    for (const Check check : kAllChecks) {
      open_[static_cast<size_t>(check)] = true;
      if (std::ranges::count(options.checks, check) == 0) {
        Settle(check, Verdict::kSkipped, "not asked for");
      }
    }
  }

  bool IsOpen(Check check) const { return open_[static_cast<size_t>(check)]; }
  bool IsOver() const { return std::ranges::count(open_, true) == 0; }

  // Each does nothing to a check that is settled already.
  void Settle(Check check, Verdict verdict, std::string detail = "") {
    if (!std::exchange(open_[static_cast<size_t>(check)], false)) return;
    report_[check] = {verdict, TallyOf(check).cases, std::move(detail)};
    if (verdict == Verdict::kPassed)
      report_[check].error = TallyOf(check).error;
  }
  void SkipTheRest(const std::string& reason) {
    for (const Check check : kAllChecks) {
      Settle(check, Verdict::kSkipped, reason);
    }
  }
  void Adopt(Check check, const CheckResult& result) {
    if (std::exchange(open_[static_cast<size_t>(check)], false)) {
      report_[check] = result;
    }
  }
  // Something other than a check went wrong.
  void Abort(const std::string& message) {
    const auto first = std::ranges::find(open_, true);
    if (first == open_.end()) return;
    Settle(kAllChecks[first - open_.begin()], Verdict::kFailed, message);
    SkipTheRest("its examples do not run");
  }

  // `recipe`, if there is one, made the trial from the examples of its kind.
  void Try(const Trial& trial, const Recipe* recipe = nullptr) {
    for (const Check check : kAllChecks) {
      if (!IsOpen(check)) continue;
      try {
        auto message = Attempt(check, trial, options_, TallyOf(check));
        if (!message) continue;
        FailedTrial failure = {trial, check};
        if (recipe && options_.shrink) Shrink(*recipe, failure, *message);
        Record(failure, *message);
      } catch (const Error& missing) {
        // That says nothing of whether its results or its gradients are right.
        report_[Check::kComplete] = {Verdict::kFailed, 0, missing.what()};
        Settle(check, Verdict::kSkipped, "something that it needs is missing");
      }
    }
  }

  void TryEachSeed(Trial trial) {
    for (int64_t i = 0; i < options_.seeds && !IsOver(); ++i) {
      trial.seed = options_.first_seed + i;
      Try(trial);
    }
  }

  CheckReport Finish() {
    for (const Check check : kAllChecks) {
      const Tally& tally = TallyOf(check);
      for (const auto& [input, count] : tally.smooth) {
        if (count > 0) continue;
        Settle(check, Verdict::kFailed,
               "nothing smooth was compared for " + input);
      }
      if (tally.cases > 0) {
        Settle(check, Verdict::kPassed, tally.note);
      }
      Settle(check, Verdict::kSkipped,
             !tally.note.empty()         ? tally.note
             : check >= Check::kGradient ? "no gradient flows through it"
                                         : "there is nothing to compare");
    }
    report_.seconds = std::chrono::duration<double>(Now() - start_).count();
    return report_;
  }

 private:
  static std::chrono::steady_clock::time_point Now() {
    return std::chrono::steady_clock::now();
  }
  Tally& TallyOf(Check check) { return tallies_[static_cast<size_t>(check)]; }

  bool StillFails(const Recipe& recipe, FailedTrial& failure,
                  std::string& message) const {
    std::vector<Trial> trials;
    try {
      trials = TrialsFor(*options_.registry, *failure.trial.kind, recipe);
    } catch (const Error&) {
      return false;
    }
    for (Trial& trial : trials) {
      Tally unused;
      if (trial.example != failure.trial.example) continue;
      // An untidy operator is not safe to run in any other way.
      if (failure.check != Check::kContract && IsOpen(Check::kContract) &&
          Attempt(Check::kContract, trial, options_, unused)) {
        continue;
      }
      if (auto again = Attempt(failure.check, trial, options_, unused)) {
        failure.trial = std::move(trial);
        message = *again;
        return true;
      }
    }
    return false;
  }

  // Lowers each size for as long as the check goes on failing.
  void Shrink(Recipe recipe, FailedTrial& failure, std::string& message) const {
    int steps = 0;
    for (Pick& pick : recipe.picks) {
      for (int64_t cut = pick.value - pick.low;
           cut > 0 && steps < kMostShrinkingSteps; ++steps) {
        pick.value -= cut;
        if (StillFails(recipe, failure, message)) {
          cut = std::min(cut, pick.value - pick.low);
        } else {
          pick.value += cut;
          cut /= 2;
        }
      }
    }
  }

  void Record(const FailedTrial& failure, const std::string& message) {
    const Check check = failure.check;
    Settle(check, Verdict::kFailed,
           message + "\n  " + failure.trial.ToString());
    if (check == Check::kContract) SkipTheRest("the contract is broken");
    if (check == Check::kGradient) {
      Settle(Check::kSecond, Verdict::kSkipped, "the gradient is wrong");
    }
    if (options_.failure_folder.empty()) return;
    const std::string folder =
        fmt::format("{}/{}-{}", options_.failure_folder,
                    failure.trial.kind ? report_.name : "net", Name(check));
    try {
      WriteFailure(folder, failure);
      report_[check].replay = "doppio check " + ShellWord(folder);
      if (!options_.replay_flags.empty()) {
        report_[check].replay += " " + options_.replay_flags;
      }
    } catch (const Error& error) {
      report_[check].detail += fmt::format("\n  no files: {}", error.what());
    }
  }

  CheckOptions options_;
  CheckReport report_;
  std::array<bool, kAllChecks.size()> open_ = {};
  std::array<Tally, kAllChecks.size()> tallies_;
  std::chrono::steady_clock::time_point start_ = Now();
};

void JudgeCompleteness(const OperatorKind& kind, Examination& examination) {
  std::vector<std::string> missing;
  if (kind.schema.gradient_of.empty()) {
    if (kind.schema.doc.empty()) missing.emplace_back("no doc");
    if (!kind.run_on_blobs) {
      if (!kind.examples) missing.emplace_back("no examples");
      if (kind.references.empty() && !kind.schema.has_regions)
        missing.emplace_back("no reference");
    }
  }
  if (missing.empty()) {
    examination.Settle(Check::kComplete, Verdict::kPassed);
  } else {
    examination.Settle(Check::kComplete, Verdict::kFailed,
                       "it has " + Join(missing));
  }
}

// A gradient operator is right if the derivatives that it serves are.
void AdoptDerivatives(const OperatorKind& forward, CheckOptions options,
                      Examination& examination) {
  std::erase_if(options.checks,
                [](Check check) { return check < Check::kGradient; });
  if (options.checks.empty()) return;
  const CheckReport report = CheckOperator(forward.schema.name, options);
  for (const Check check : options.checks) {
    examination.Adopt(check, report[check]);
  }
}

void TryExamples(const OperatorKind& kind, const CheckOptions& options,
                 Examination& examination) {
  const Registry& registry = *options.registry;
  const OperatorKind& source = SourceOfExamples(registry, kind);
  if (!source.examples) {
    return examination.SkipTheRest(
        source.run_on_blobs ? "it works on whole blobs, and has no examples"
                            : "it has no examples");
  }
  if (kind.references.empty() && &source != &kind &&
      !(kind.expand && kind.prepare)) {
    examination.Settle(Check::kReference, Verdict::kSkipped,
                       "it is held to differences of " + source.schema.name);
  }
  bool ran = false;
  for (int64_t i = 0; i < options.seeds && !examination.IsOver(); ++i) {
    for (const Recipe& recipe :
         RecipesFor(source, options.first_seed + i, options)) {
      if (examination.IsOver()) return;
      for (const Trial& trial : TrialsFor(registry, kind, recipe)) {
        ran |= trial.refusal.empty();
        examination.Try(trial, &recipe);
      }
    }
  }
  if (ran || !options.types.empty()) return;
  DOPPIO_ENFORCE(&source == &kind,
                 "no example of {} has it in its backward pass, so it needs "
                 "examples and a reference of its own",
                 source.schema.name);
  Fail("it has no example that runs");
}

}  // namespace
}  // namespace check

CheckReport CheckOperator(std::string_view type, const CheckOptions& given) {
  const OperatorKind& kind = given.registry->Get(type);
  const Registry registry = check::WithBuiltins(*given.registry);
  CheckOptions options = given;
  options.registry = &registry;
  const bool borrows = !kind.examples && !kind.schema.gradient_of.empty();
  check::Examination examination(kind.schema.name, options);
  check::JudgeCompleteness(kind, examination);
  try {
    if (borrows) {
      check::AdoptDerivatives(check::SourceOfExamples(*options.registry, kind),
                              options, examination);
    }
    check::TryExamples(kind, options, examination);
  } catch (const Error& error) {
    examination.Abort(error.what());
  }
  CheckReport report = examination.Finish();
  report.works_on_blobs = kind.run_on_blobs != nullptr;
  return report;
}

std::vector<Tensor> Draw(const std::vector<Sample>& samples, DType type,
                         int64_t seed) {
  std::vector<Tensor> tensors;
  tensors.reserve(samples.size());
  for (const Sample& sample : samples) {
    tensors.push_back(check::DrawTensor(sample, type, DType::kInt32,
                                        Random(seed).Fork(tensors.size())));
  }
  return tensors;
}

CheckReport CheckCall(const OperatorDef& def, const std::vector<Tensor>& inputs,
                      const ReferenceFunction& reference,
                      const CheckOptions& options) {
  const Registry registry = check::WithBuiltins(*options.registry);
  check::Trial trial = check::TrialOf(registry, def, inputs);
  trial.reference = reference;
  check::Examination examination(def.type(), options);
  examination.Settle(Check::kComplete, Verdict::kSkipped, "it is one call");
  examination.TryEachSeed(std::move(trial));
  return examination.Finish();
}

CheckReport CheckNet(const NetDef& net, const Workspace& workspace,
                     const std::vector<std::string>& outputs,
                     const CheckOptions& options) {
  const Registry registry = check::WithBuiltins(workspace.registry());
  check::Subject subject = {
      &registry,
      std::make_shared<NetDef>(check::WithFloatsOf(DType::kFloat32, net))};
  subject.output_names = outputs;
  const Graph graph = ToGraph(net, registry);
  for (const std::string& name : workspace.Names()) {
    if (!graph.Fed(name)) continue;
    subject.input_names.push_back(name);
    // A mutex is only named, never read.
    subject.inputs.push_back(
        workspace.GetBlob(name).is_tensor()
            ? check::WithoutNarrowFloats(workspace.Fetch(name))
            : Tensor(DType::kBool, {0}));
  }
  check::Run(subject);
  check::Examination examination(net.name().empty() ? "net" : net.name(),
                                 options);
  for (const Check check :
       {Check::kComplete, Check::kContract, Check::kReference}) {
    examination.Settle(check, Verdict::kSkipped, "it is a net");
  }
  check::Trial trial = {std::move(subject)};
  trial.projections = options.projections;
  examination.TryEachSeed(std::move(trial));
  return examination.Finish();
}

CheckReport ReplayCheck(const std::string& folder,
                        const CheckOptions& options) {
  const Registry registry = check::WithBuiltins(*options.registry);
  const auto [trial, failed] = check::ReadFailure(folder, registry);
  DOPPIO_ENFORCE(trial.kind || failed > Check::kReference,
                 "a net has no {} check", Name(failed));
  CheckOptions once = options;
  once.checks = {failed};
  once.failure_folder.clear();
  check::Examination examination(trial.kind ? trial.kind->schema.name : "net",
                                 once);
  examination.Try(trial);
  return examination.Finish();
}

}  // namespace doppio
