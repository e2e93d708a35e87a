#include "doppio/workspace/train/lbfgs.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/random_state.h"
#include "doppio/workspace/distributed/job.h"
#include "doppio/workspace/train/line_search.h"
#include "doppio/workspace/train/non_finite.h"
#include "doppio/workspace/train/optimizer_state.h"
#include "doppio/workspace/train/parameters.h"
#include "doppio/workspace/train/probe.h"

namespace doppio::train {
namespace {

// After the prefix. The history has a pair for each of the last steps, oldest
// first: the change s of the parameters, and the change y of the gradient.
constexpr char kHistoryBlob[] = "history";
// The gradient where the last search ended, and then the loss there.
constexpr char kArrivalBlob[] = "arrival";
constexpr size_t kMostPairs = 10;

using Numbers = std::span<const double>;

double Inner(Numbers a, Numbers b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<double> Moved(std::vector<double> x, double length, Numbers along) {
  for (size_t i = 0; i < x.size(); ++i) x[i] += length * along[i];
  return x;
}

DType DoubleOf(DType dtype) {
  return IsComplex(dtype) ? DType::kComplex128 : DType::kFloat64;
}

// Those of the blobs that exist.
std::vector<double> EndToEnd(const Workspace& workspace,
                             const std::vector<std::string>& names) {
  std::vector<double> all;
  for (const std::string& name : names) {
    if (!workspace.Has(name)) continue;
    const Tensor own = workspace.Fetch(name),
                 wide = own.Cast(DoubleOf(own.dtype()));
    const auto* first = static_cast<const double*>(wide.raw());
    all.insert(all.end(), first, first + wide.bytes() / sizeof(double));
  }
  return all;
}

// -H g, by the two-loop recursion. With no history it has the length 1.
std::vector<double> Descent(const std::vector<double>& g, Numbers history) {
  const size_t n = g.size(), pairs = history.size() / (2 * n);
  const auto s = [&](size_t i) { return history.subspan(2 * i * n, n); };
  const auto y = [&](size_t i) { return history.subspan((2 * i + 1) * n, n); };
  std::vector<double> d = g, alphas(pairs);
  for (size_t i = pairs; i-- > 0;) {
    alphas[i] = Inner(s(i), d) / Inner(s(i), y(i));
    d = Moved(std::move(d), -alphas[i], y(i));
  }
  const size_t last = pairs - 1;
  const double scale = pairs == 0
                           ? 1 / std::sqrt(Inner(g, g))
                           : Inner(s(last), y(last)) / Inner(y(last), y(last));
  for (double& x : d) x *= -scale;
  for (size_t i = 0; i < pairs; ++i) {
    const double beta = Inner(y(i), d) / Inner(s(i), y(i));
    d = Moved(std::move(d), -alphas[i] - beta, s(i));
  }
  return d;
}

// How far a loss may be from the same one computed in another order.
double RoundingOf(double loss, DType dtype) {
  return 4 * std::abs(loss) *
         (dtype == DType::kFloat64 ? DBL_EPSILON : FLT_EPSILON);
}

}  // namespace

Lbfgs::Lbfgs(Workspace& workspace, NetDef net,
             std::vector<std::string> parameters, std::string prefix,
             const TrainingOptions& options)
    : workspace_(workspace),
      net_(std::move(net)),
      parameters_(std::move(parameters)),
      prefix_(std::move(prefix)),
      options_(options),
      trial_(&workspace) {
  DOPPIO_ENFORCE(!options.momentum, "L-BFGS has no momentum");
  DOPPIO_ENFORCE(options.weight_decay == 0,
                 "L-BFGS has no weight decay; add a penalty to the loss");
  DOPPIO_ENFORCE(
      options.clip == 0,
      "L-BFGS cannot clip the gradient, which its line search needs");
  DOPPIO_ENFORCE(options.memory == 0,
                 "L-BFGS cannot keep to a limit on memory");
  DOPPIO_ENFORCE(options.sharded.empty() || JobSize() == 1,
                 "L-BFGS runs on one machine, and this job has {} ranks",
                 JobSize());
  // The history must not depend on the order in which the net reads them.
  std::ranges::sort(parameters_);

  StepWriter w(workspace, net_);
  state_ = StateBlobs(w.graph);
  RemoveEffects(w.graph);
  const Value loss = w.graph.Last(options.loss);
  w.Op("EnforceFinite", {loss}, {}, 0);
  for (const Value gradient : w.Gradients(loss, parameters_)) {
    w.Op("EnforceFinite", {gradient}, {}, 0);
    gradients_.push_back(fmt::format("{}trial{}", prefix_, gradients_.size()));
    w.Store(gradients_.back(), gradient);
  }
  // With the step's other results, its random operators draw the same numbers.
  std::vector<std::string> outputs = std::exchange(options_.net.outputs, {});
  outputs.insert(outputs.end(), state_.begin(), state_.end());
  outputs.push_back(options.loss);
  trial_def_ = w.Finish("trial", outputs);
  state_.emplace_back(kRandomStateBlob);
  trial_net_.emplace(trial_, trial_def_, options_.net);
}

std::string Lbfgs::EarlierName(size_t i) const {
  return fmt::format("{}earlier{}", prefix_, i);
}

std::vector<Trainer::Part> Lbfgs::PartsBefore(const Sharding&) const {
  StepWriter w(workspace_, NetDef());
  for (size_t i = 0; i < state_.size(); ++i)
    w.Store(EarlierName(i), w.graph.Read(state_[i]));
  return {{w.Finish("earlier state", {})}};
}

void Lbfgs::WriteUpdate(StepWriter& w) const {
  // What a net never writes would be folded and packed anew in each step.
  for (const std::string& name : parameters_) w.Store(name, w.graph.Read(name));
}

void Lbfgs::Rewind(Workspace& workspace) const {
  for (size_t i = 0; i < state_.size(); ++i)
    workspace.Feed(state_[i], workspace_.Fetch(EarlierName(i)));
}

void Lbfgs::FeedParameters(const Vector& x, Workspace& workspace) const {
  const double* next = x.data();
  for (const std::string& name : parameters_) {
    const TensorType& type = workspace_.Get(name).type();
    Tensor tensor(type.dtype, type.shape);
    CastElements(DoubleOf(type.dtype), next, type.dtype, tensor.raw(),
                 tensor.size());
    next += tensor.size() * (IsComplex(type.dtype) ? 2 : 1);
    workspace.Feed(name, tensor);
  }
}

Lbfgs::Point Lbfgs::Evaluate(const Vector& x) {
  Rewind(trial_);
  FeedParameters(x, trial_);
  trial_net_->Run();
  return {EndToEnd(trial_, parameters_), EndToEnd(trial_, gradients_),
          EndToEnd(trial_, {options_.loss})[0]};
}

Lbfgs::Point Lbfgs::Start() {
  Vector x = EndToEnd(workspace_, parameters_),
         arrival = EndToEnd(workspace_, {prefix_ + kArrivalBlob});
  const double loss = EndToEnd(workspace_, {options_.loss})[0];
  // Another batch, other random numbers or new weights give another loss.
  if (arrival.size() == x.size() + 1 &&
      std::abs(arrival.back() - loss) <=
          RoundingOf(loss, workspace_.Get(options_.loss).dtype())) {
    arrival.pop_back();
    return {std::move(x), std::move(arrival), loss};
  }
  try {
    return Evaluate(x);
  } catch (Error& error) {
    Rewind(trial_);
    if (error.code() == ErrorCode::kNotFinite) {
      error = Error("the loss or its gradient is not finite: " +
                        CauseOfNonFinite(trial_, trial_def_, options_.net),
                    ErrorCode::kNotFinite);
    }
    error.AddContext(
        fmt::format("step {}", *workspace_.Fetch(kStepBlob).data<int64_t>()));
    Rewind(workspace_);
    for (const std::string& name :
         {std::string(kStepBlob), prefix_ + kOwnSteps}) {
      Tensor counter = workspace_.Fetch(name);
      --*counter.data<int64_t>();
      workspace_.Feed(name, std::move(counter));
    }
    throw;
  }
}

std::optional<Lbfgs::Point> Lbfgs::Search(const Point& start,
                                          const Vector& history) {
  const Vector direction = Descent(start.gradient, history);
  std::vector<std::pair<double, Point>> tried;
  const auto evaluate = [&](double length) -> LinePoint {
    try {
      tried.emplace_back(length, Evaluate(Moved(start.x, length, direction)));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFinite &&
          error.code() != ErrorCode::kSingular &&
          error.code() != ErrorCode::kOutOfRange)
        throw;
      return {length, INFINITY, NAN};
    }
    const Point& point = tried.back().second;
    return {length, point.loss, Inner(point.gradient, direction)};
  };
  const LinePoint found =
      SearchLine(evaluate, {0, start.loss, Inner(start.gradient, direction)},
                 EndToEnd(workspace_, {kRateBlob})[0],
                 RoundingOf(start.loss, workspace_.Get(options_.loss).dtype()));
  for (auto& [length, point] : tried) {
    if (length == found.length) return std::move(point);
  }
  return std::nullopt;
}

void Lbfgs::AfterStep(int64_t /*step*/) {
  const Point start = Start();
  const int64_t n = std::ssize(start.x);
  if (n == 0) return;
  Vector history = EndToEnd(workspace_, {prefix_ + kHistoryBlob});
  DOPPIO_ENFORCE(history.size() % (2 * n) == 0,
                 "the optimizer's blob \"{}{}\" must be [pairs, 2, {}]",
                 prefix_, kHistoryBlob, n);
  workspace_.MutableBlob(prefix_ + kArrivalBlob).Clear();
  std::optional<Point> end = Search(start, history);
  if (!end && !history.empty()) {
    history.clear();
    end = Search(start, history);
  }
  if (!end) return;

  // Both gradients are of this batch, so y holds no noise from changing it.
  const Vector s = Moved(end->x, -1, start.x),
               y = Moved(end->gradient, -1, start.gradient);
  // A pair without positive curvature would make H indefinite.
  if (Inner(s, y) > -DBL_EPSILON * Inner(s, start.gradient)) {
    if (history.size() >= 2 * n * kMostPairs)
      history.erase(history.begin(), history.begin() + 2 * n);
    history.insert(history.end(), s.begin(), s.end());
    history.insert(history.end(), y.begin(), y.end());
  }
  FeedParameters(end->x, workspace_);
  workspace_.Feed(prefix_ + kHistoryBlob,
                  Tensor::Of({std::ssize(history) / (2 * n), 2, n}, history));
  end->gradient.push_back(end->loss);
  workspace_.Feed(prefix_ + kArrivalBlob, Tensor::Of({n + 1}, end->gradient));
}

}  // namespace doppio::train
