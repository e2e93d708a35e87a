#include <algorithm>
#include <nlohmann/json.hpp>

#include "doppio/core/internal/text.h"
#include "doppio/workspace/check/check.h"

namespace doppio {
namespace {

std::string_view Name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"skipped", "passed", "failed"};
  return kNames[static_cast<int>(verdict)];
}

int64_t Count(const std::vector<CheckReport>& reports, Verdict verdict) {
  int64_t count = 0;
  for (const CheckReport& report : reports) {
    count += std::ranges::count(report.results, verdict, &CheckResult::verdict);
  }
  return count;
}

// One line for each reason, with the checks that share it.
std::string Omissions(const CheckReport& report) {
  std::string text;
  std::vector<std::string> names;
  for (size_t i = 0; i < kAllChecks.size(); ++i) {
    const CheckResult& result = report.results[i];
    if (result.verdict == Verdict::kFailed || result.detail.empty()) continue;
    names.emplace_back(Name(kAllChecks[i]));
    if (i + 1 < kAllChecks.size() &&
        report.results[i + 1].verdict == result.verdict &&
        report.results[i + 1].detail == result.detail) {
      continue;
    }
    text += fmt::format("{}: {} {}skipped: {}\n", report.name, Join(names),
                        result.verdict == Verdict::kPassed ? "partly " : "",
                        result.detail);
    names.clear();
  }
  return text;
}

}  // namespace

std::string_view Name(Check check) {
  constexpr std::string_view kNames[] = {"complete", "contract", "reference",
                                         "device",   "gradient", "second"};
  return kNames[static_cast<int>(check)];
}

bool Passed(const std::vector<CheckReport>& reports) {
  const auto ran = [](const CheckReport& report) {
    return std::ranges::any_of(report.results, &CheckResult::cases);
  };
  return Count(reports, Verdict::kFailed) == 0 &&
         std::ranges::any_of(reports, ran);
}

std::string ReportsAsText(const std::vector<CheckReport>& reports) {
  size_t width = 0;
  for (const CheckReport& report : reports) {
    width = std::max(width, report.name.size());
  }
  std::string table(width, ' '), remarks, failures;
  for (const Check check : kAllChecks) {
    table += fmt::format("  {:9}", Name(check));
  }
  table += "  cases\n";
  double seconds = 0;
  for (const CheckReport& report : reports) {
    table += fmt::format("{:{}}", report.name, width);
    int64_t cases = 0;
    for (const Check check : kAllChecks) {
      const CheckResult& result = report[check];
      const bool failed = result.verdict == Verdict::kFailed;
      table += fmt::format("  {:9}", failed ? "FAILED" : Name(result.verdict));
      cases = std::max(cases, result.cases);
      if (result.error) {
        remarks +=
            fmt::format("{}: {} projections are within {:.1e} of differences\n",
                        report.name, Name(check), *result.error);
      }
      if (!failed) continue;
      failures += fmt::format("\n{} failed the {} check: {}\n", report.name,
                              Name(check), result.detail);
      if (!result.replay.empty()) failures += "  " + result.replay + "\n";
    }
    table += fmt::format("  {:5}\n", cases);
    remarks += Omissions(report);
    seconds += report.seconds;
  }
  const int64_t failed = Count(reports, Verdict::kFailed);
  return fmt::format(
      "{}{}{}{}\n{} passed, {} failed, {} skipped in {:.2f} s{}\n", table,
      remarks.empty() ? "" : "\n", remarks, failures,
      Count(reports, Verdict::kPassed), failed,
      Count(reports, Verdict::kSkipped), seconds,
      failed == 0 && !Passed(reports) ? "; nothing ran" : "");
}

std::string ReportsAsJson(const std::vector<CheckReport>& reports) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const CheckReport& report : reports) {
    Json checks;
    for (const Check check : kAllChecks) {
      const CheckResult& result = report[check];
      Json& entry = checks[std::string(Name(check))];
      entry = {{"status", Name(result.verdict)}, {"cases", result.cases}};
      if (!result.detail.empty()) entry["detail"] = result.detail;
      if (result.error) entry["error"] = *result.error;
      if (!result.replay.empty()) entry["replay"] = result.replay;
    }
    list.push_back({{"name", report.name},
                    {"seconds", report.seconds},
                    {"checks", checks}});
  }
  const Json all = {{"passed", Passed(reports)}, {"reports", list}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace doppio
