// Einsum.

#include <algorithm>
#include <locale>

#include "doppio/workspace/onnx/source_node.h"

namespace doppio::onnx {
namespace {

// A tensor with a letter for each axis. Those of an ellipsis are small numbers,
// which count from its end.
struct Labelled {
  RankedValue value;
  std::string labels;
};

bool Contains(const std::string& labels, char label) {
  return labels.find(label) != std::string::npos;
}

// Those of `labels` that are, or are not, among `others`.
std::string Filter(std::string labels, const std::string& others, bool among) {
  std::erase_if(labels,
                [&](char label) { return Contains(others, label) != among; });
  return labels;
}

Ints AxesOf(const Labelled& x, const std::string& labels) {
  Ints axes;
  for (const char label : labels)
    axes.push_back(static_cast<int64_t>(x.labels.find(label)));
  return axes;
}

// `ellipsis` is how many axes "..." stands for.
std::string ParseLabels(const std::string& text, int64_t ellipsis) {
  std::string labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.compare(i, 3, "...") == 0) {
      for (int64_t k = ellipsis; k > 0; --k) labels += static_cast<char>(k);
      i += 2;
    } else {
      DOPPIO_ENFORCE(std::isalpha(text[i], std::locale::classic()) &&
                         !Contains(labels, text[i]),
                     "\"{}\" must be letters, none of them twice", text);
      labels += text[i];
    }
  }
  DOPPIO_ENFORCE(std::ranges::count(text, '.') <= 3, "\"{}\" has two ellipses",
                 text);
  return labels;
}

Labelled SumAllBut(const Labelled& x, const std::string& kept) {
  return {Reduce("ReduceSum", x.value, AxesOf(x, Filter(x.labels, kept, false)),
                 false),
          Filter(x.labels, kept, true)};
}

RankedValue AsMatrices(const Labelled& x, const std::string& batch,
                       const std::string& rows, const std::string& columns) {
  RankedValues extents = {Extents(x.value, AxesOf(x, batch))};
  for (const std::string* side : {&rows, &columns}) {
    RankedValues factors;
    for (const int64_t axis : AxesOf(x, *side))
      factors.push_back(Extent(x.value, axis));
    extents.push_back(Product(x.value, factors));
  }
  return Reshape(Transpose(x.value, AxesOf(x, batch + rows + columns)),
                 extents);
}

Labelled Contract(Labelled a, Labelled b, const std::string& kept) {
  a = SumAllBut(a, kept + b.labels);
  b = SumAllBut(b, kept + a.labels);
  const std::string shared = Filter(a.labels, b.labels, true);
  const std::string batch = Filter(shared, kept, true),
                    inner = Filter(shared, kept, false);
  const std::string rows = Filter(a.labels, shared, false),
                    columns = Filter(b.labels, shared, false);
  const RankedValue y =
      Op("BatchMatMul", {AsMatrices(a, batch, rows, inner),
                         AsMatrices(b, batch, inner, columns)});
  return {Reshape(y, {Extents(y, Count(0, std::ssize(batch))),
                      Extents(a.value, AxesOf(a, rows)),
                      Extents(b.value, AxesOf(b, columns))}),
          batch + rows + columns};
}

// Contracts from left to right.
RankedValue Einsum(SourceNode& n) {
  std::string equation = n.String("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",", all;
  std::vector<Labelled> operands;
  int64_t ellipsis = 0;
  for (const RankedValue x : n.Inputs()) {
    const size_t comma = rest.find(',');
    DOPPIO_ENFORCE(comma != std::string::npos, "\"{}\" has too few operands",
                   equation);
    const std::string text = rest.substr(0, comma);
    rest.erase(0, comma + 1);
    const int64_t unnamed = x->rank - std::ssize(ParseLabels(text, 0));
    operands.push_back({x, ParseLabels(text, unnamed)});
    DOPPIO_ENFORCE(std::ssize(operands.back().labels) == x->rank,
                   "\"{}\" does not fit {} axes", text, x->rank);
    ellipsis = std::max(ellipsis, unnamed);
    all += operands.back().labels;
  }
  DOPPIO_ENFORCE(rest.empty(), "\"{}\" has too many operands", equation);
  std::string result = ParseLabels(
      arrow == std::string::npos ? "..." : equation.substr(arrow + 2),
      ellipsis);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) result += label;
  }
  DOPPIO_ENFORCE(Filter(result, all, false).empty(),
                 "the result of \"{}\" has a letter that no operand has",
                 equation);
  Labelled y = operands[0];
  all.erase(0, y.labels.size());
  for (size_t i = 1; i < operands.size(); ++i) {
    all.erase(0, operands[i].labels.size());
    y = Contract(y, operands[i], result + all);
  }
  y = SumAllBut(y, result);
  return Transpose(y.value, AxesOf(y, result));
}

}  // namespace

void AddEinsum(Translations& table) { table.Add("Einsum", Einsum); }

}  // namespace doppio::onnx
