// A net with values for its inputs: what every check but the contract runs.

#ifndef DOPPIO_WORKSPACE_CHECK_SUBJECT_H_
#define DOPPIO_WORKSPACE_CHECK_SUBJECT_H_

#include <memory>
#include <string>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/workspace/builtins.h"
#include "doppio/workspace/check/comparer.h"
#include "doppio/workspace/check/numbers.h"

namespace doppio {
class NetDef;
}  // namespace doppio

namespace doppio::check {

struct Subject {
  const Registry* registry = nullptr;
  std::shared_ptr<const NetDef> net;
  std::vector<std::string> input_names, output_names;
  Tensors inputs;
};

// With float32 in place of float16 and bfloat16, in which they are computed.
// Their rounding would drown a finite difference.
Tensor WithoutNarrowFloats(Tensor tensor);
// With this float type wherever an operator is asked for a narrower one.
NetDef WithFloatsOf(DType least, NetDef net);

// One way to run a subject. The default is the plainest.
struct Setting {
  std::string ToString() const;

  const Device* device = nullptr;
  int threads = 1;
  bool optimize = false;
  // The inputs from this one on are fed as parameters. -1 for none.
  int first_parameter = -1;
};

// Keeps its net prepared from call to call, and draws the same random numbers
// each time.
Function Runner(const Subject& subject, const Setting& setting = {});

// Runs it once on its own inputs.
Tensors Run(const Subject& subject, const Setting& setting = {});

// For widened inputs: the subject in float64, or as it is if it insists on its
// types. `subject` must outlive these.
Function Precise(const Subject& subject);
Comparer ComparerOf(const Subject& subject);

// The work in its products, convolutions and factorisations.
double MultiplyAdds(const Subject& subject);

}  // namespace doppio::check

#endif  // DOPPIO_WORKSPACE_CHECK_SUBJECT_H_
