// Updates of some rows of a table. In place they touch no other row.

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/core/operator.h"
#include "doppio/operators/kernels/copy.h"
#include "doppio/operators/kernels/device_scratch.h"
#include "doppio/operators/kernels/sparse_update.h"

namespace doppio::optimizer {
namespace {

void CopyInto(In<double> from, Result<double> to) {
  to.Resize(from.shape());
  std::copy_n(from.data(), from.size(), to.data());
}

// The inputs are the tables, indices, grad, lr and perhaps more scalars.
struct SparseUpdate {
  double epsilon = 1e-5;
  bool sum_repeats = false;
  int64_t extent = 0, width = 0;
  kernels::CopyPlan whole_table = {};

  void DescribeRows(Schema& s) {
    s.Input("indices", "Rows of param. A negative one counts from the end.",
            kNoGradient)
        .Input("grad", "A row for each index.")
        .Input("lr", "One element. The step is added, so it is negative.")
        .Arg("epsilon", &epsilon, "Added to the root in the divisor.")
        .Arg("sum_repeats", &sum_repeats,
             "1 updates a row that is named several times once, with the sum "
             "of its gradients. 0 updates it each time, in order.")
        .OnDevice()
        .NoGradient("it is an optimizer's step; the dense form has one.");
  }

  void PrepareTables(Shapes& s, int tables) {
    const Shape& table = s.input(0);
    DOPPIO_ENFORCE(table.rank() > 0, "param must have rows, but is a scalar");
    extent = table[0];
    width = table.From(1).size();
    whole_table = {s.type(), {{table.size(), 1, 1}}};
    for (int i = 0; i < tables; ++i) {
      s.ExpectInput(i, table);
      s.SetOutput(i, table);
      s.AllowInPlace(i, i);
    }
    s.ExpectInput(tables + 1, s.input(tables).Concat(table.From(1)));
    for (int i = tables + 2; i < s.num_inputs(); ++i) s.ExpectSize(i, 1);
  }

  // Returns the output, holding the table.
  template <class T>
  T* ToUpdate(const Context& ctx, In<T> table, Out<T> output) const {
    if (table.data() != output.data())
      kernels::Copy(ctx, whole_table, table.data(), output.data());
    return output.data();
  }

  static void Widen(const Context& ctx, AnyIn scalar, double* to) {
    kernels::Cast(ctx, scalar.dtype(), scalar.raw(), DType::kFloat64, to, 1);
  }

  // For references: calls update(element of the table, its gradient).
  template <class Update>
  void ForElements(const Shape& table, Indices indices, In<double> grad,
                   const Update& update) const {
    const int64_t size = table.From(1).size();
    for (int64_t at = 0; at < table.size(); ++at) {
      std::vector<double> terms;
      for (int64_t k = 0; k < indices.size(); ++k) {
        if ((indices[k] + table[0]) % table[0] != at / size) continue;
        if (terms.empty() || !sum_repeats) terms.push_back(0);
        terms.back() += grad[k * size + at % size];
      }
      for (const double term : terms) update(at, term);
    }
  }

  static void AddExamples(Samples& s, int tables, const Arguments& others) {
    const int64_t n = s.Size(1, 6), k = s.Size(0, 9), d = s.Size(0, 40);
    const auto add = [&](const char* name, const Sample& indices,
                         const Shape& grad, const Arguments& args) -> Example& {
      Example& example = s.Add(name, {}, args);
      example.inputs.assign(tables, Uniform({n, d}, 0.2, 2));
      example.inputs.push_back(indices);
      example.inputs.push_back(Uniform(grad, -2, 2));
      example.inputs.push_back(Uniform({1}, -1, -0.1));
      if (tables == 3) example.inputs.push_back(Integers({1}, 0, 30));
      return example;
    };
    add("defaults", Integers({k}, 0, n), {k, d}, {});
    add("summed", Integers({k, 2}, -n, n), {k, 2, d},
        others.With({"sum_repeats", 1}).With({"epsilon", 0.25}));
    add("beyond", GivenIntegers({n}), {1, d}, {}).Fails("out of range");
    add("wrong shape", GivenIntegers({0}), {2, d}, {}).Fails("grad must be");
  }
};

struct SparseAdagrad : SparseUpdate {
  double weight_decay = 0;

  void Describe(Schema& s) {
    s.Doc("A step of Adagrad for some rows of a table.")
        .Input("param")
        .Input("moment");
    DescribeRows(s);
    s.Output("output_param")
        .Output("output_moment")
        .Arg("weight_decay", &weight_decay,
             "Adds this much of those rows to their gradient.");
  }

  void Prepare(Shapes& s) { PrepareTables(s, 2); }

  template <class T>
  void Run(const Context& ctx, In<T> param, In<T> moment, Indices indices,
           In<T> grad, AnyIn lr, Out<T> new_param, Out<T> new_moment) const {
    const kernels::DeviceScratch<double> rate(ctx, 1);
    Widen(ctx, lr, rate.data());
    kernels::UpdateRows<T>(ctx, {indices, true},
                           {.param = ToUpdate(ctx, param, new_param),
                            .squares = ToUpdate(ctx, moment, new_moment),
                            .extent = extent,
                            .width = width,
                            .gradients = grad.data(),
                            .scalars = rate.data(),
                            .sum_repeats = sum_repeats,
                            .epsilon = static_cast<T>(epsilon),
                            .weight_decay = static_cast<T>(weight_decay)});
  }

  void Reference(In<double> param, In<double> moment, Indices indices,
                 In<double> grad, In<double> lr, Result<double> p,
                 Result<double> h) const {
    CopyInto(param, p);
    CopyInto(moment, h);
    ForElements(param.shape(), indices, grad, [&](int64_t i, double g) {
      g += weight_decay * p[i];
      h[i] += g * g;
      p[i] += lr[0] * g / (std::sqrt(h[i]) + epsilon);
    });
  }

  void Examples(Samples& s) const {
    s.Add("on paper",
          {Given({2}, {1, 1}), Given({2}, {7, 9}), GivenIntegers({1, 1}),
           Given({2}, {1, 3}), Given({1}, {-5})},
          {{"epsilon", 0.0}, {"sum_repeats", 1}})
        .Gives({Given({2}, {1, -3}), Given({2}, {7, 25})});
    AddExamples(s, 2, {{"weight_decay", 0.125}});
  }
};

struct SparseAdam : SparseUpdate {
  double beta1 = 0.9, beta2 = 0.999;
  bool rectified = false;

  void Describe(Schema& s) {
    s.Doc(
         "A step of Adam for some rows of a table. The other rows' moments do "
         "not decay.")
        .Input("param")
        .Input("moment_1")
        .Input("moment_2");
    DescribeRows(s);
    s.Input("iter", "One integer: the number of earlier steps.", kNoGradient)
        .Output("output_param")
        .Output("output_moment_1")
        .Output("output_moment_2")
        .Arg("beta1", &beta1, "The decay of the gradient's mean.")
        .Arg("beta2", &beta2, "The decay of its mean square.")
        .Arg("enableRAdam", &rectified, "Must be 0. Caffe2 writes it.");
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(!rectified, "enableRAdam=1 is not supported");
    PrepareTables(s, 3);
  }

  template <class T>
  void Run(const Context& ctx, In<T> param, In<T> moment_1, In<T> moment_2,
           Indices indices, In<T> grad, AnyIn lr, Indices iter,
           Out<T> new_param, Out<T> new_moment_1, Out<T> new_moment_2) const {
    const kernels::DeviceScratch<double> scalars(ctx, 2);
    Widen(ctx, lr, scalars.data());
    Widen(ctx, iter, scalars.data() + 1);
    kernels::UpdateRows<T>(ctx, {indices, true},
                           {.param = ToUpdate(ctx, param, new_param),
                            .means = ToUpdate(ctx, moment_1, new_moment_1),
                            .squares = ToUpdate(ctx, moment_2, new_moment_2),
                            .extent = extent,
                            .width = width,
                            .gradients = grad.data(),
                            .scalars = scalars.data(),
                            .sum_repeats = sum_repeats,
                            .epsilon = static_cast<T>(epsilon),
                            .beta1 = beta1,
                            .beta2 = beta2});
  }

  void Reference(In<double> param, In<double> moment_1, In<double> moment_2,
                 Indices indices, In<double> grad, In<double> lr, Indices iter,
                 Result<double> p, Result<double> m, Result<double> v) const {
    CopyInto(param, p);
    CopyInto(moment_1, m);
    CopyInto(moment_2, v);
    ForElements(param.shape(), indices, grad, [&](int64_t i, double g) {
      m[i] += (1 - beta1) * (g - m[i]);
      v[i] += (1 - beta2) * (g * g - v[i]);
      p[i] += lr[0] * m[i] / (1 - std::pow(beta1, iter[0] + 1)) *
              std::sqrt(1 - std::pow(beta2, iter[0] + 1)) /
              (std::sqrt(v[i]) + epsilon);
    });
  }

  void Examples(Samples& s) const {
    s.Add("on paper",
          {Given({2}, {1, 1}), Given({2}, {0, 3}), Given({2}, {0, 3}),
           GivenIntegers({0}), Given({1}, {4}), Given({1}, {-0.5}),
           GivenIntegers({0})},
          {{"epsilon", 0.0}, {"beta1", 0.5}, {"beta2", 0.75}})
        .Gives({Given({2}, {0.5, 1}), Given({2}, {2, 3}), Given({2}, {4, 3})});
    AddExamples(s, 3, {{"beta1", 0.5}, {"beta2", 0.75}});
  }
};

}  // namespace

void RegisterSparseUpdates(Registry& r) {
  r.AddReal<SparseAdagrad>("SparseAdagrad");
  r.AddReal<SparseAdam>("SparseAdam");
}

}  // namespace doppio::optimizer
