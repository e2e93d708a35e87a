#include "doppio/workspace/builtins.h"

#include "doppio/core/registry.h"
#include "doppio/operators/families.h"
#include "doppio/workspace/operators/builtin_families.h"
#include "doppio/workspace/operators/families.h"
#include "doppio/workspace/operators/files.h"

namespace doppio {
namespace {

constexpr OperatorFamily kFamilies[] = {
    {"elementwise", "Elementwise arithmetic and activations",
     RegisterElementwise},
    {"matmul", "Matrix products and dense layers", RegisterMatMul},
    {"einsum", "Einsum", RegisterEinsum},
    {"reduce", "Reductions and sorting", RegisterReduce},
    {"shape", "Reshaping, slicing and joining", RegisterShape},
    {"indexing", "Indexing, embeddings and segments", RegisterIndex},
    {"fill", "Constants and random fills", RegisterFill},
    {"linalg", "Linear algebra", RegisterLinearAlgebra},
    {"conv", "Convolution and pooling", RegisterConv},
    {"vision", "Resampling and detection", RegisterVision},
    {"normalization", "Normalisation", RegisterNormalization},
    {"attention", "Attention", RegisterAttention},
    {"recurrent", "Recurrent layers", RegisterRecurrent},
    {"loss", "Softmax and losses", RegisterLoss},
    {"optimizer", "Optimizers", RegisterOptimizer},
    {"control_flow", "Loops and branches", RegisterControlFlow},
    {"signal", "Fourier transforms", RegisterSignal},
    {"distribution", "Categorical distributions", RegisterDistribution},
    {"quantized", "Quantised arithmetic", RegisterQuantized},
    {"tensor_train", "Tensor trains", RegisterTensorTrain},
    {"tags", "Tags for K-FAC", RegisterTags},
    {"collectives", "Communication between machines", RegisterCollectives},
    {"files", "Saving and loading", RegisterFiles},
    {"print", "Printing", RegisterPrint},
};

Registry Builtins() {
  Registry r;
  for (const OperatorFamily& family : kFamilies) family.add(r);
  return WithoutFileOperators(r);
}

}  // namespace

std::span<const OperatorFamily> BuiltinFamilies() { return kFamilies; }

Registry& DefaultRegistry() {
  static Registry& registry = *new Registry(Builtins());
  return registry;
}

}  // namespace doppio
