// Prints how long it takes to create and prepare nets of 10,000 and 100,000
// operators, and to write and prepare their backward passes. An argument picks
// one kind of net by name.

#include <fmt/core.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/proto/defs.h"
#include "doppio/workspace/backward.h"
#include "doppio/workspace/net.h"

namespace doppio {
namespace {

std::string Name(int i) { return fmt::format("x{}", i); }

struct Kind {
  std::string_view name;
  // Operator i of n, which writes Name(i + 1).
  OperatorDef (*make)(int i, int n);
};

constexpr Kind kKinds[] = {
    {"elementwise",
     [](int i, int) {
       return i % 2 ? MakeOperator("Add", {Name(i), "b"}, {Name(i + 1)})
                    : MakeOperator("Relu", {Name(i)}, {Name(i + 1)});
     }},
    {"layers",
     [](int i, int) {
       return i % 2 ? MakeOperator("Tanh", {Name(i)}, {Name(i + 1)})
                    : MakeOperator("FC", {Name(i), "w", "b"}, {Name(i + 1)});
     }},
    {"wide", [](int i, int n) {
       if (i + 1 < n) return MakeOperator("Softmax", {"x0"}, {Name(i + 1)});
       std::vector<std::string> terms(n);
       for (int k = 0; k < n; ++k) terms[k] = Name(k);
       return MakeOperator("Sum", terms, {Name(n)});
     }}};

double Seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

double SecondsToFirstResult(const NetDef& def) {
  Workspace workspace;
  workspace.Feed("x0", Tensor::Of<float>({1, 2}, {1, 2}));
  workspace.FeedParameter("w", Tensor::Of<float>({2, 2}, {1, 0, 0, 1}));
  workspace.FeedParameter("b", Tensor::Of<float>({2}, {0.5, -0.5}));
  std::vector<Net> kept;  // Its destruction is not timed.
  return Seconds([&] { kept.emplace_back(workspace, def).Run(); });
}

void PrintRow(const Kind& kind, int n) {
  NetDef forward, backward;
  for (int i = 0; i < n; ++i) *forward.add_op() = kind.make(i, n);
  forward.add_external_output(Name(n));
  const double prepare = SecondsToFirstResult(forward);
  const double write = Seconds(
      [&] { backward = WithBackwardPass(forward, {{Name(n)}}, {{"x0"}}); });
  fmt::print("| {} | {} | {:.2f} | {:.2f} | {} | {:.2f} |\n", kind.name, n,
             prepare, write, backward.op_size(),
             SecondsToFirstResult(backward));
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  fmt::print(
      "| Net | Operators | Create and prepare, s | Write the backward pass, s "
      "| Operators with it | Create and prepare those, s |\n"
      "|---|--:|--:|--:|--:|--:|\n");
  for (const doppio::Kind& kind : doppio::kKinds) {
    if (argc > 1 && kind.name != argv[1]) continue;
    for (const int n : {10'000, 100'000}) doppio::PrintRow(kind, n);
  }
}
