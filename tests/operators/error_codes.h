// Bad data, and the code of the error that each device must give for it.

#ifndef DOPPIO_TESTS_OPERATORS_ERROR_CODES_H_
#define DOPPIO_TESTS_OPERATORS_ERROR_CODES_H_

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/defs.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/workspace/net.h"
#include "doppio/workspace/workspace.h"

namespace doppio {

inline std::optional<ErrorCode> ErrorCodeOf(const Device& device,
                                            const std::string& type,
                                            const std::vector<Tensor>& inputs,
                                            const Arguments& args = {}) {
  Workspace workspace;
  std::vector<std::string> names;
  for (const Tensor& input : inputs) {
    names.push_back("X" + std::to_string(names.size()));
    workspace.Feed(names.back(), input);
  }
  try {
    workspace.Run(MakeOperator(type, names, {"Y"}, args), {.device = &device});
  } catch (const Error& error) {
    return error.code();
  }
  return std::nullopt;
}

inline void ExpectErrorCodes(const Device& device) {
  using enum ErrorCode;
  const Tensor rank_one = Tensor::Of<float>({2, 2}, {1, 2, 2, 4}),
               pair = Tensor::Of<float>({2}, {1, 2}),
               infinite = Tensor::Of<float>({2}, {1, INFINITY}),
               beyond = Tensor::Of<int32_t>({2}, {0, 2}),
               negative = Tensor::Of<int64_t>({2}, {0, -3});

  EXPECT_EQ(ErrorCodeOf(device, "EnforceFinite", {pair}), std::nullopt);
  EXPECT_EQ(ErrorCodeOf(device, "EnforceFinite", {infinite}), kNotFinite);
  EXPECT_EQ(ErrorCodeOf(device, "EnforceFinite", {pair}, {{"size", 1}}),
            kInvalid);

  for (const char* type : {"Cholesky", "LogDet", "MatrixInverse"})
    EXPECT_EQ(ErrorCodeOf(device, type, {rank_one}), kSingular) << type;
  EXPECT_EQ(ErrorCodeOf(device, "MatrixSolve", {rank_one, rank_one}),
            kSingular);

  for (const Tensor& indices : {beyond, negative}) {
    for (const char* type :
         {"PickLabels", "LabelCrossEntropy", "Accuracy", "Gather"}) {
      EXPECT_EQ(ErrorCodeOf(device, type, {rank_one, indices}), kOutOfRange)
          << type;
    }
    EXPECT_EQ(
        ErrorCodeOf(device, "PickLabelsGradient", {pair, indices, rank_one}),
        kOutOfRange);
    EXPECT_EQ(
        ErrorCodeOf(device, "OneHot", {indices, Tensor::Of<int64_t>({}, {2})}),
        kOutOfRange);
  }
}

}  // namespace doppio

#endif  // DOPPIO_TESTS_OPERATORS_ERROR_CODES_H_
