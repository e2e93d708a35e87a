#include "doppio/workspace/math/result_types.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/workspace/graph/probe.h"

namespace doppio::math {
namespace {

// Most have many divisors, for rules that split an axis.
constexpr int64_t kStandIns[] = {1680, 240, 48, 12, 2, 1};
// The k-th of a node's labels, while the node is looked at alone.
constexpr int64_t LocalLabel(int64_t k) { return kOpen - 1 - k; }
constexpr int64_t NumberOfLabel(int64_t label) { return kOpen - 1 - label; }

// Says "?" where a message has the first stand-in.
Error WithoutStandIn(const Error& error) {
  std::string cause = error.cause();
  const std::string number = std::to_string(kStandIns[0]);
  for (size_t at = 0; (at = cause.find(number, at)) != cause.npos;)
    cause.replace(at, number.size(), "?");
  return Error(cause, error.code());
}

// One node, whose inputs have local labels.
struct Question {
  // With an extent for each label.
  std::optional<ArrayTypes> Ask(const Ints& stand_ins) const {
    std::vector<Probed> probed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      Ints extents = inputs[i].extents;
      for (int64_t& n : extents) n = n < 0 ? stand_ins[NumberOfLabel(n)] : n;
      Probed& input =
          probed.emplace_back(Probed{{inputs[i].dtype, Shape(extents)}});
      if (elements[i]) {
        input.elements = *elements[i];
      } else if (guess && input.type.shape.size() <= kStandIns[0]) {
        const Shape& shape = input.type.shape;
        input.elements =
            Tensor::Of(shape, Ints(shape.size(), *guess)).Cast(inputs[i].dtype);
      }
    }
    const std::optional<std::vector<Probed>> results = Probe(node, probed);
    if (!results) return std::nullopt;
    ArrayTypes types;
    for (const Probed& result : *results)
      types.push_back(ToArrayType(result.type));
    return types;
  }

  // first, first + step, and so on.
  Ints StandIns(int64_t first, int64_t step = 0) const {
    Ints stand_ins;
    for (int64_t k = 0; k < num_labels; ++k)
      stand_ins.push_back(first + k * step);
    return stand_ins;
  }

  // An open extent may have to equal, exceed or be a multiple of a number that
  // the node knows.
  std::set<int64_t> Candidates() const {
    constexpr int64_t kMost = 1 << 24;
    std::set<int64_t> numbers(std::begin(kStandIns), std::end(kStandIns));
    const auto add = [&](const Ints& list) {
      int64_t product = 1;
      for (const int64_t n : std::span(list).first(
               std::min<size_t>(list.size(), Shape::kMaxRank))) {
        if (n < 1 || n > kMost) continue;
        product = std::min(product * n, kMost);
        numbers.insert({n, product});
      }
    };
    for (const ArrayType& input : inputs) add(input.extents);
    for (const Argument& argument : node.args) add(argument.ints());
    return numbers;
  }

  std::optional<ArrayTypes> Answer() const {
    if (num_labels == 0) return Ask({});
    std::vector<ArrayTypes> answers;
    std::optional<Error> refusal;
    const auto is_answered = [&](const Ints& stand_ins) {
      try {
        const std::optional<ArrayTypes> types = Ask(stand_ins);
        if (types) answers.push_back(*types);
        return types.has_value();
      } catch (const Error& error) {
        if (stand_ins == StandIns(kStandIns[0]))
          refusal = WithoutStandIn(error);
        return false;
      }
    };
    // What stays as it is for the largest, and for multiples of that, does not
    // hide behind a stride or a window.
    int64_t largest = 0, most_doubled = 0;
    for (const int64_t n : Candidates()) {
      if (!is_answered(StandIns(n))) continue;
      largest = n;
      if (is_answered(StandIns(2 * n))) most_doubled = n;
    }
    if (answers.empty() && refusal) throw std::move(*refusal);
    if (answers.empty()) return std::nullopt;
    is_answered(StandIns(64 * largest));
    // Nor behind extents that happen to be equal.
    for (int64_t k = 0; k < std::min<int64_t>(num_labels, Shape::kMaxRank);
         ++k) {
      Ints stand_ins = StandIns(most_doubled);
      stand_ins[k] *= 2;
      if (most_doubled > 0) is_answered(stand_ins);
    }
    ArrayTypes types = answers[0];
    for (const ArrayTypes& other : answers) {
      for (size_t i = 0; i < types.size(); ++i) {
        if (other[i].rank() != types[i].rank()) return std::nullopt;
        for (int k = 0; k < types[i].rank(); ++k) {
          int64_t& n = types[i].extents[k];
          if (most_doubled == 0 || n != other[i].extents[k]) n = kOpen;
        }
      }
    }
    FindLabels(types);
    return types;
  }

  // An open extent is an input's if it is so while all the labels differ.
  void FindLabels(ArrayTypes& types) const try {
    const ArrayTypes a = Ask(StandIns(101, 100)).value_or(ArrayTypes()),
                     b = Ask(StandIns(13, 4)).value_or(ArrayTypes());
    for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
      for (int k = 0; k < std::min({a[i].rank(), b[i].rank(), types[i].rank()});
           ++k) {
        const int64_t n = a[i].extents[k], number = n / 100 - 1;
        if (n % 100 == 1 && number >= 0 && number < num_labels &&
            b[i].extents[k] == 13 + 4 * number)
          types[i].extents[k] = LocalLabel(number);
      }
    }
  } catch (const Error&) {
    // It wants some of them equal, and its open extents stay without labels.
  }

  const Node& node;
  ArrayTypes inputs = {};
  int64_t num_labels = 0;
  std::vector<const Tensor*> elements = {};
  std::optional<int64_t> guess = {};  // For all elements that are unknown.
};

std::optional<ArrayTypes> Guessed(Question question) {
  // Ones suit a mask or a count, and zeros an index or a shape.
  for (const int64_t guess : {1, 0}) {
    question.guess = guess;
    try {
      std::optional<ArrayTypes> types = question.Answer();
      if (!types) continue;
      for (ArrayType& type : *types) std::ranges::fill(type.extents, kOpen);
      return types;
    } catch (const Error&) {
      continue;  // The guess may be to blame.
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ArrayTypes> ResultTypes::Of(
    const Node& node, const std::vector<const ArrayType*>& inputs,
    const Elements& elements, bool guesses) {
  Question question = {node};
  Ints labels, key = {reinterpret_cast<intptr_t>(node.kind),
                      static_cast<int64_t>(node.args.Hash())};
  for (const Value output : node.outputs) key.push_back(output ? -1 : -2);
  for (const ArrayType* input : inputs) {
    ArrayType& local =
        question.inputs.emplace_back(input ? *input : ArrayType());
    key.insert(key.end(),
               {static_cast<int64_t>(local.dtype), input ? local.rank() : -1});
    for (int64_t& n : local.extents) {
      if (n < 0) {
        const int64_t number = std::ranges::find(labels, n) - labels.begin();
        if (number == std::ssize(labels)) labels.push_back(n);
        n = LocalLabel(number);
      }
      key.push_back(n);
    }
  }
  question.num_labels = std::ssize(labels);
  question.elements.resize(inputs.size());

  std::string bytes(reinterpret_cast<const char*>(key.data()),
                    key.size() * sizeof(key[0]));
  std::optional<ArrayTypes> types;
  if (const auto known = answers_.find(bytes);
      known != answers_.end() && known->second.args == node.args) {
    types = known->second.types;
  } else if ((types = question.Answer())) {
    if (!node.control) answers_[std::move(bytes)] = {node.args, *types};
  } else {
    for (size_t i = 0; i < inputs.size(); ++i)
      question.elements[i] = inputs[i] ? elements(i) : nullptr;
    types = question.Answer();
    if (!types && guesses) types = Guessed(question);
    if (!types) return std::nullopt;
  }
  for (ArrayType& type : *types) {
    for (int64_t& n : type.extents)
      n = n < kOpen ? labels[NumberOfLabel(n)] : n;
  }
  return types;
}

}  // namespace doppio::math
