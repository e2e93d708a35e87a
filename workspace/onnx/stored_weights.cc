#include "doppio/workspace/onnx/stored_weights.h"

#include <algorithm>
#include <cmath>

namespace doppio::onnx {
namespace {

// The first elements. None if the tensor is faulty, which the importer reports.
std::vector<double> Leading(const file::Tensor& proto, int64_t count,
                            TensorReader& tensors) {
  try {
    const Tensor& tensor = tensors.Peek(proto);
    std::vector<double> numbers(std::min(count, tensor.size()));
    CastElements(tensor.dtype(), tensor.raw(), DType::kFloat64, numbers.data(),
                 std::ssize(numbers));
    return numbers;
  } catch (const Error&) {
    return {};
  }
}

// A table of sines and cosines of positions has only 0 and 1 in its first row,
// and its second begins with sin 1 or cos 1.
bool IsSinusoidal(const file::Tensor& proto, TensorReader& tensors) {
  const int64_t width = proto.dims().empty() ? 0 : *proto.dims().rbegin();
  if (width <= 0 || width > INT32_MAX) return false;
  const std::vector<double> x = Leading(proto, width + 1, tensors);
  return std::ssize(x) > width &&
         std::all_of(x.begin(), x.end() - 1,
                     [](double v) { return v == 0 || v == 1; }) &&
         std::min(std::abs(x.back() - std::sin(1)),
                  std::abs(x.back() - std::cos(1))) < 4e-3;
}

std::vector<int> OriginalsOf(const std::vector<StoredWeight>& weights) {
  std::vector<int> originals;
  for (int i = 0; const StoredWeight& weight : weights) {
    originals.push_back(weight.source < 0 ? i : originals[weight.source]);
    ++i;
  }
  return originals;
}

// An Identity that is all that reads a tensor only renames it. Returns which
// ones do no more than that, and gives their roles to their sources.
std::vector<bool> FindRenamings(std::vector<StoredWeight>& weights) {
  std::vector<bool> renames(weights.size()), is_renamed(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const int source = weights[i].source;
    // The exporter has folded a layer's transpose once for each call.
    if (source >= 0 && weights[i].form == StoredWeight::kIdentity &&
        !weights[i].alias.empty() && weights[i].alias == weights[source].alias)
      renames[i] = true;
    if (source < 0 || !weights[source].readers.empty() || is_renamed[source])
      continue;
    renames[i] = is_renamed[source] = true;
  }
  for (size_t i = weights.size(); i-- > 0;) {
    if (renames[i]) weights[weights[i].source].role = weights[i].role;
  }
  return renames;
}

}  // namespace

bool IsVector(const file::Tensor& proto) {
  return std::ranges::count(proto.dims(), 1) + 1 >= proto.dims_size();
}

bool IsUniformVector(const file::Tensor& proto, TensorReader& tensors) {
  if (!IsVector(proto)) return false;
  const std::vector<double> x = Leading(proto, INT64_MAX, tensors);
  return !x.empty() && std::ranges::count(x, x[0]) == std::ssize(x);
}

void ChooseParameters(std::vector<StoredWeight>& weights,
                      TensorReader& tensors) {
  using enum StoredWeight::Form;
  using enum StoredWeight::Mark;
  using enum StoredWeight::Role;
  const std::vector<bool> renames = FindRenamings(weights);
  const std::vector<int> originals = OriginalsOf(weights);
  const bool has_marks =
      std::ranges::count(weights, kParameter, &StoredWeight::mark) > 0;
  const bool has_initializers =
      std::ranges::any_of(weights, [](const StoredWeight& weight) {
        return weight.form == kInitializer && weight.role != kNone;
      });
  std::vector<bool> any_is_trained(weights.size());  // By original.
  for (size_t i = 0; i < weights.size(); ++i) {
    StoredWeight& weight = weights[i];
    const StoredWeight& original = weights[originals[i]];
    // Exporters make up ones and zeros for a layer that has no gain or bias.
    const bool may_be_made_up =
        (original.form == kConstant && has_initializers) ||
        (original.mark == kUnmarked && has_marks &&
         weight.role == kOfNormalization);
    weight.is_trained = weight.mark != kUnmarked
                            ? weight.mark == kParameter
                            : weight.role != kNone &&
                                  weight.tensor->dims_size() > 0 &&
                                  !(may_be_made_up &&
                                    IsUniformVector(*weight.tensor, tensors)) &&
                                  !(weight.role == kTable &&
                                    IsSinusoidal(*weight.tensor, tensors));
    if (weight.is_trained) any_is_trained[originals[i]] = true;
  }

  // A short file could otherwise ask for any amount of memory.
  constexpr int kMostCopies = 256;
  std::vector<int> copies(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    StoredWeight& weight = weights[i];
    if (weight.source >= 0 && !weights[weight.source].is_blob)
      weight.source = weights[weight.source].source;
    if (weight.form == kInitializer) {
      weight.is_blob = weight.is_trained || weight.tensor->dims_size() > 0;
    } else if (any_is_trained[originals[i]] && !renames[i]) {
      const bool is_short =
          IsVector(*weight.tensor) &&
          std::ranges::max(weight.tensor->dims()) <= 16 * kMostCopies;
      weight.is_blob = is_short || ++copies[originals[i]] <= kMostCopies;
    }
  }
}

}  // namespace doppio::onnx
