// ONNX models for the fuzzer. One file says all about a run: the input "x" is
// fed in its declared shape, with -n for an open extent that is n this time,
// and repeats the values of the initializer "x=".

#ifndef DOPPIO_TESTS_FUZZ_ONNX_MODELS_H_
#define DOPPIO_TESTS_FUZZ_ONNX_MODELS_H_

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/workspace/onnx/onnx.pb.h"

namespace doppio::fuzz {

namespace file = onnx::file;
using OnnxNodes = google::protobuf::RepeatedPtrField<file::Node>;

// The numbers of the element types that Doppio has.
inline constexpr int kOnnxTypes[] = {1, 2,  3,  4,  5,  6, 7,
                                     9, 10, 11, 12, 13, 16};

// Valid models, most of them with one node. They include ONNX's own cases, from
// Debian's libonnx-testdata or the folder that ONNX_TEST_DATA names.
const std::vector<file::Model>& OnnxSeeds();

std::string MutateOnnx(const std::string& input, uint64_t seed);

Tensor FedTensor(const file::Graph& graph, const file::ValueInfo& input);

// Another tensor with the same values, repeated or cut short.
Tensor Refilled(const Tensor& values, DType dtype,
                const std::vector<int64_t>& dims);
void StoreTensor(const Tensor& tensor, file::Tensor& proto);
void SetFullType(std::string_view type, file::Node& node);

// Nodes from text such as "Relu $x >t; Concat $t f2x3 axis=0 >y". The words
// after a type are:
//
//   $x, >y       An input and an output, whose names get the prefix
//   -            An input that is left out
//   l2x3:1,2     A new input of `graph`, with a type, a shape and any values.
//                The types are f (float32), i (int32), l (int64), u (uint8),
//                s (int8) and b (bool). A capital makes it a Constant.
//   name=value   An attribute: 1, 1.0, [1,2], [1.0,2.0] or a word
OnnxNodes ParseNodes(std::string_view text, const std::string& prefix,
                     file::Graph& graph);

}  // namespace doppio::fuzz

#endif  // DOPPIO_TESTS_FUZZ_ONNX_MODELS_H_
