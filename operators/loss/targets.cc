// Labels and targets as files hold them, made ready for a loss.

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/core/operator.h"

namespace doppio::loss {
namespace {

// A table's column is [rows, 1], and an array's is [rows].
bool AgreeButForOnes(const Shape& a, const Shape& b) {
  std::vector<int64_t> left(a.begin(), a.end()), right(b.begin(), b.end());
  std::erase(left, 1);
  std::erase(right, 1);
  return left == right;
}

double NumberAt(AnyIn x, int64_t i) {
  double number = 0;
  CastElements(x.dtype(),
               static_cast<const char*>(x.raw()) + i * SizeOf(x.dtype()),
               DType::kFloat64, &number, 1);
  return number;
}

struct ClassLabels {
  double ignore = -100;
  int64_t shift = 0;
  int64_t classes = 0, length = 0;

  void Describe(Schema& s) {
    s.Doc(
         "The labels and weights that SoftmaxWithLoss needs for the rows of "
         "these scores. A label to ignore gets the class 0 and the weight 0.")
        .Input("scores", "[..., classes]", kShapeOnly)
        .Input("labels", "[...], whole numbers of any type.",
               kNoGradient | kNarrow)
        .Output("classes", "int64, a vector.", kNoGradient)
        .Output("weights", "A vector of 0 and 1.", kNoGradient)
        .Arg("ignore", &ignore, "The label that does not count.")
        .Arg("shift", &shift,
             "Each row gets the label so many places on along the last axis. A "
             "language model's is 1.")
        .NoGradient("labels are not trained");
  }

  void Prepare(Shapes& s) {
    const Shape& scores = s.input(0);
    DOPPIO_ENFORCE(scores.rank() >= 1, "the scores must have an axis");
    const Shape rows = scores.First(-1);
    DOPPIO_ENFORCE(AgreeButForOnes(s.input(1), rows),
                   "scores of {} have their classes last, so the labels must "
                   "be {}, got {}",
                   scores, rows, s.input(1));
    DOPPIO_ENFORCE(shift == 0 || (shift > 0 && rows.rank() >= 2),
                   "a shift must be positive, and needs scores of [batch, "
                   "positions, classes]; got {} and {}",
                   shift, scores);
    classes = scores[-1];
    length = rows.rank() > 0 ? rows[-1] : 1;
    s.SetOutput(0, {rows.size()});
    s.SetOutput(1, {rows.size()});
    s.MayFail();
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> /*scores*/, AnyIn labels,
           Out<int64_t> y, Out<T> weights) const {
    for (int64_t i = 0; i < y.size(); ++i) {
      const double label =
          shift < length - i % length ? NumberAt(labels, i + shift) : ignore;
      DOPPIO_ENFORCE(label == ignore || (label >= 0 && label < classes &&
                                         label == std::floor(label)),
                     "the label {} in row {} is none of the {} classes 0 to {}",
                     label, i, classes, classes - 1);
      y[i] = label == ignore ? 0 : static_cast<int64_t>(label);
      weights[i] = label != ignore;
    }
  }

  void Reference(In<double> scores, AnyIn labels, Result<int64_t> y,
                 Result<double> weights) const {
    y.Resize({labels.size()});
    weights.Resize({labels.size()});
    for (int64_t i = 0; i < labels.size(); ++i) {
      if (shift > 0 && i % scores.dim(-2) < shift) continue;
      if (NumberAt(labels, i) == ignore) continue;
      y[i - shift] = static_cast<int64_t>(NumberAt(labels, i));
      weights[i - shift] = 1;
    }
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 5), n = s.Size(1, 9);
    s.Add("on paper", {Normal({3, 2}), GivenIntegers({1, -100, 0})})
        .Gives({GivenIntegers({1, 0, 0}), Given({3}, {1, 0, 1})});
    s.Add("shifted", {Normal({m, n, 4}), Integers({m, n}, 0, 4)},
          {{"shift", 1}, {"ignore", 2}});
    s.Add("a column", {Normal({m, n}), Integers({m, 1}, 0, n)});
    s.Add("too large", {Normal({2, 3}), GivenIntegers({0, 3})})
        .Fails("label 3 in row 1");
    s.Add("a fraction", {Normal({1, 3}), Given({1}, {0.5})}).Fails("label 0.5");
    s.Add("too few", {Normal({2, 3}), GivenIntegers({0})}).Fails("must be [2]");
  }
};

struct AsTargets {
  void Describe(Schema& s) {
    s.Doc(
         "The targets in the shape of the predictions, from which theirs may "
         "differ only by axes of extent 1. Nothing is broadcast.")
        .Input("targets", "", kNarrow)
        .Input("predictions", "", kShapeOnly)
        .Output("Y")
        .Reshapes();
  }

  void Prepare(Shapes& s) const {
    DOPPIO_ENFORCE(AgreeButForOnes(s.input(0), s.input(1)),
                   "the targets must be {}, as the predictions are, got {}",
                   s.input(1), s.input(0));
    s.SetOutputView(0, 0, s.input(1));
  }

  void Gradient(GradientBuilder& g) const {
    g.SetInputGrad(0, g.Op("ResizeLike", {g.output_grad(0), g.input(0)}));
  }

  template <class T>
  void Reference(In<T> targets, AnyIn predictions, Result<T> y) const {
    y.Resize(predictions.shape());
    std::copy_n(targets.data(), targets.size(), y.data());
  }

  void Examples(Samples& s) const {
    const int64_t m = s.Size(0, 9);
    s.Add("a column", {Normal({m}), Normal({m, 1})});
    s.Add("transposed", {Normal({2, 3}), Normal({3, 2})})
        .Fails("must be [3, 2]");
  }
};

}  // namespace

void RegisterTargets(Registry& r) {
  r.AddReal<ClassLabels>("ClassLabels");
  r.Add<AsTargets>("AsTargets");
}

}  // namespace doppio::loss
