#include "doppio/operators/families.h"

namespace doppio {
namespace linalg {

void RegisterCholeskyGradient(Registry& r);
void RegisterDeterminant(Registry& r);
void RegisterEigh(Registry& r);
void RegisterExponential(Registry& r);
void RegisterFactorizations(Registry& r);
void RegisterGram(Registry& r);
void RegisterLeastSquares(Registry& r);
void RegisterMatrixParts(Registry& r);
void RegisterQr(Registry& r);
void RegisterSolves(Registry& r);
void RegisterSvd(Registry& r);

}  // namespace linalg

void RegisterLinearAlgebra(Registry& r) {
  linalg::RegisterCholeskyGradient(r);
  linalg::RegisterDeterminant(r);
  linalg::RegisterEigh(r);
  linalg::RegisterExponential(r);
  linalg::RegisterFactorizations(r);
  linalg::RegisterGram(r);
  linalg::RegisterLeastSquares(r);
  linalg::RegisterMatrixParts(r);
  linalg::RegisterQr(r);
  linalg::RegisterSolves(r);
  linalg::RegisterSvd(r);
}

}  // namespace doppio
