// Makes LaunchBody for every body. Include it after that is defined.

#ifndef DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_LIST_H_
#define DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_LIST_H_

#include "doppio/operators/kernels/cuda/bodies/copies.h"
#include "doppio/operators/kernels/cuda/bodies/elements.h"
#include "doppio/operators/kernels/cuda/bodies/formula.h"
#include "doppio/operators/kernels/cuda/bodies/gathers.h"
#include "doppio/operators/kernels/cuda/bodies/images.h"
#include "doppio/operators/kernels/cuda/bodies/lu.h"
#include "doppio/operators/kernels/cuda/bodies/matrices.h"
#include "doppio/operators/kernels/cuda/bodies/reductions.h"
#include "doppio/operators/kernels/cuda/bodies/rows.h"
#include "doppio/operators/kernels/cuda/bodies/triangles.h"
#include "doppio/operators/kernels/cuda/launch.h"

namespace doppio::kernels::cuda {

// clang-format off
#define DOPPIO_BODY(...)                                                  \
  static_assert(sizeof(__VA_ARGS__) + 2 * sizeof(int64_t) <= 4096,        \
                "a kernel's parameters are too large");                   \
  template cudaError_t LaunchBody(cudaStream_t, const Geometry&, int64_t, \
                                  const __VA_ARGS__&);
#define DOPPIO_REALS(B) DOPPIO_BODY(B<float>) DOPPIO_BODY(B<double>)
#define DOPPIO_FLOATS(B) DOPPIO_REALS(B) DOPPIO_BODY(B<Complex<float>>) DOPPIO_BODY(B<Complex<double>>)
#define DOPPIO_INDICES(B) DOPPIO_BODY(B<int32_t>) DOPPIO_BODY(B<int64_t>)
#define DOPPIO_SIZES(B) DOPPIO_BODY(B<uint8_t>) DOPPIO_REALS(B) DOPPIO_BODY(B<Complex<double>>)

DOPPIO_SIZES(CopyElement) DOPPIO_BODY(CopyElement<Complex<float>>)
DOPPIO_SIZES(TransposeTile) DOPPIO_BODY(TransposeTile<Complex<float>>)
DOPPIO_SIZES(FillElement)
DOPPIO_BODY(CastElement)
DOPPIO_REALS(DrawElement) DOPPIO_INDICES(DrawElement)
DOPPIO_REALS(ReduceTile) DOPPIO_INDICES(ReduceTile)
DOPPIO_REALS(FindExtreme) DOPPIO_INDICES(FindExtreme)
DOPPIO_REALS(SpreadElement)
DOPPIO_FLOATS(EvaluateFormula) DOPPIO_INDICES(EvaluateFormula) DOPPIO_BODY(EvaluateFormula<uint8_t>)

DOPPIO_SIZES(GatherElement)
DOPPIO_BODY(MakeRowKey)
DOPPIO_REALS(RowTerms)
DOPPIO_REALS(AddToRow)
DOPPIO_REALS(StepOfRow)
DOPPIO_REALS(FindRate)

DOPPIO_REALS(SoftmaxRow)
DOPPIO_REALS(SoftmaxGradientRow)
DOPPIO_REALS(PickLabel)
DOPPIO_REALS(PlaceAtLabel)
DOPPIO_REALS(MarkHit)
DOPPIO_REALS(MaskStep)
DOPPIO_REALS(CheckFinite)
DOPPIO_REALS(DropElement)

DOPPIO_REALS(FinishElement)
DOPPIO_REALS(DivideAmongMaxima)
DOPPIO_REALS(PoolWindow)
DOPPIO_REALS(UnpoolElement)
DOPPIO_REALS(AddPatches)
DOPPIO_REALS(PatchElement)

DOPPIO_FLOATS(FinishProduct)
DOPPIO_FLOATS(KeepBand)
DOPPIO_FLOATS(ReplaceDiagonal)
DOPPIO_FLOATS(Mirror)
DOPPIO_BODY(PointAt)
DOPPIO_REALS(ReportFailure)

DOPPIO_FLOATS(FactorMatrix)
DOPPIO_FLOATS(LogOfDeterminant)
DOPPIO_FLOATS(FactorGradient)
DOPPIO_FLOATS(SubstituteColumn)

DOPPIO_FLOATS(LargestOfLine)
DOPPIO_FLOATS(ChooseScaling)
DOPPIO_FLOATS(ScaleOfLine)
DOPPIO_FLOATS(ScaleElement)
DOPPIO_FLOATS(ResidualElement)
DOPPIO_FLOATS(CorrectElement)
DOPPIO_FLOATS(StartProbe)
DOPPIO_FLOATS(NormalizeProbe)
DOPPIO_FLOATS(NoiseOfPivot)
DOPPIO_FLOATS(JudgeFactors)
DOPPIO_FLOATS(RejectSolution)
// clang-format on

}  // namespace doppio::kernels::cuda

#endif  // DOPPIO_OPERATORS_KERNELS_CUDA_LAUNCH_LIST_H_
