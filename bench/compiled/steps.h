// The three nets of this folder, written in fixed-size Eigen.

#ifndef DOPPIO_BENCH_COMPILED_STEPS_H_
#define DOPPIO_BENCH_COMPILED_STEPS_H_

// Gives the row-major elements of the weight with that name.
using FindWeight = const float* (*)(const char* name);

// Copies the weights, and sets the state to zeros.
void ResetEigenSteps(FindWeight find);

void EigenPerceptron(const float* x, float* y);
void EigenLstm(const float* x, float* y);
void EigenKalman(const float* x, float* y);
// With the inverse of the 3 by 3 matrix in closed form, in place of its factor.
void EigenKalmanByInverse(const float* x, float* y);

#endif  // DOPPIO_BENCH_COMPILED_STEPS_H_
