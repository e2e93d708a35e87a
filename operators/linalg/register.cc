#include "doppio/operators/families.h"

namespace doppio {
namespace linalg {

void RegisterCholeskyGradient(Registry& r);
void RegisterDecompositions(Registry& r);
void RegisterDeterminant(Registry& r);
void RegisterFactorizations(Registry& r);
void RegisterGram(Registry& r);
void RegisterMatrixParts(Registry& r);
void RegisterSolves(Registry& r);

}  // namespace linalg

void RegisterLinearAlgebra(Registry& r) {
  linalg::RegisterCholeskyGradient(r);
  linalg::RegisterDecompositions(r);
  linalg::RegisterDeterminant(r);
  linalg::RegisterFactorizations(r);
  linalg::RegisterGram(r);
  linalg::RegisterMatrixParts(r);
  linalg::RegisterSolves(r);
}

}  // namespace doppio
