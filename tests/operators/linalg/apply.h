// One operator at a time on tensors, for the tests of linear algebra.

#ifndef DOPPIO_TESTS_OPERATORS_LINALG_APPLY_H_
#define DOPPIO_TESTS_OPERATORS_LINALG_APPLY_H_

#include <string>
#include <vector>

#include "doppio/workspace/check/assertions.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

inline constexpr DType kMatrixTypes[] = {DType::kFloat32, DType::kFloat64,
                                         DType::kComplex64, DType::kComplex128};

inline std::vector<Tensor> Apply(const char* type,
                                 const std::vector<Tensor>& inputs,
                                 const std::vector<std::string>& outputs,
                                 const Arguments& args = {},
                                 const Device& device = CpuDevice(),
                                 int threads = 0) {
  Workspace workspace;
  std::vector<std::string> names = {"A", "B"};
  names.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    workspace.Feed(names[i], inputs[i]);
  workspace.Run(MakeOperator(type, names, outputs, args),
                {.device = &device, .threads = threads});
  std::vector<Tensor> results;
  for (const auto& name : outputs) results.push_back(workspace.Fetch(name));
  return results;
}

inline Tensor Times(const Tensor& a, const Tensor& b, bool adjoint = false) {
  return Apply("BatchMatMul", {a, b}, {"Y"}, {{"adj_a", adjoint}})[0];
}

inline std::vector<Complex128> Entries(const Tensor& a) {
  return a.Cast(DType::kComplex128).ToVector<Complex128>();
}

}  // namespace doppio

#endif  // DOPPIO_TESTS_OPERATORS_LINALG_APPLY_H_
