#include <cstdint>
#include <utility>

#include "doppio/core/operator.h"

namespace doppio::elementwise {
namespace {

struct Mod {
  int64_t divisor = 0;
  bool sign_follow_divisor = false;

  void Describe(Schema& s) {
    s.Doc("The remainder of an integer division.")
        .Input("X", "", kNoGradient)
        .Output("Y", "", kNoGradient)
        .Arg("divisor", &divisor, "Not 0.")
        .Required()
        .Arg("sign_follow_divisor", &sign_follow_divisor,
             "The result has the divisor's sign, as in Python, not that of X, "
             "as in C.");
  }

  void Prepare(Shapes& s) {
    DOPPIO_ENFORCE(divisor != 0, "the divisor is 0");
    DOPPIO_ENFORCE(s.type() == DType::kInt64 || std::in_range<int32_t>(divisor),
                   "the divisor {} is no int32", divisor);
    s.SetOutput(0, s.input(0));
    s.AllowInPlace(0, 0);
  }

  template <class T>
  void Run(const Context& /*ctx*/, In<T> x, Out<T> y) const {
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t rest = divisor == -1 ? 0 : x[i] % divisor;
      const bool turns =
          sign_follow_divisor && rest != 0 && (rest < 0) != (divisor < 0);
      y[i] = static_cast<T>(turns ? rest + divisor : rest);
    }
  }

  void Reference(In<int64_t> x, Result<int64_t> y) const {
    y.Resize(x.shape());
    for (int64_t i = 0; i < y.size(); ++i) {
      y[i] = sign_follow_divisor ? (x[i] % divisor + divisor) % divisor
                                 : x[i] - x[i] / divisor * divisor;
    }
  }

  void Examples(Samples& s) const {
    const Sample x = Uniform({s.Size(0, 30)}, -50, 50);
    for (const int divisor_tried : {7, -3, -1}) {
      s.Add("as in C", {x}, {{"divisor", divisor_tried}});
      s.Add("as in Python", {x},
            {{"divisor", divisor_tried}, {"sign_follow_divisor", 1}});
    }
    s.Add("by zero", {x}, {{"divisor", 0}}).Fails("divisor is 0");
  }
};

}  // namespace

void RegisterMod(Registry& r) { r.Add<Mod, int32_t, int64_t>("Mod"); }

}  // namespace doppio::elementwise
