#include "steps.h"

#include <Eigen/Dense>

namespace {

template <int kRows, int kColumns = 1>
using Matrix = Eigen::Matrix<float, kRows, kColumns>;
template <int kRows>
using Input = Eigen::Map<const Matrix<kRows>>;
template <int kRows>
using Output = Eigen::Map<Matrix<kRows>>;

// The orders of the matrices and the forms of the products are the fastest of
// those that were tried.
struct {
  Matrix<64, 32> w1;
  Matrix<64, 64> w2;
  Eigen::Matrix<float, 2, 64, Eigen::RowMajor> w3;
  Matrix<64> b1, b2;
  Matrix<2> b3;
} perceptron;

struct {
  Matrix<64, 16> w, r;
  Matrix<64> b;
  Matrix<16> h, c;
} lstm;

struct {
  Matrix<6, 6> f, push, covariance;
  Matrix<3, 6> h;
  Matrix<3, 3> noise;
  Matrix<6> mean;
} kalman;

template <class M>
void Load(const float* rows, M& matrix) {
  for (int i = 0; i < matrix.size(); ++i)
    matrix(i / matrix.cols(), i % matrix.cols()) = rows[i];
}

}  // namespace

void ResetEigenSteps(FindWeight find) {
  Load(find("w1"), perceptron.w1);
  Load(find("w2"), perceptron.w2);
  Load(find("w3"), perceptron.w3);
  Load(find("b1"), perceptron.b1);
  Load(find("b2"), perceptron.b2);
  Load(find("b3"), perceptron.b3);
  Load(find("W"), lstm.w);
  Load(find("R"), lstm.r);
  lstm.b = Input<64>(find("B")) + Input<64>(find("B") + 64);
  lstm.h.setZero();
  lstm.c.setZero();
  Load(find("F"), kalman.f);
  Load(find("H"), kalman.h);
  Load(find("push"), kalman.push);
  Load(find("noise"), kalman.noise);
  kalman.mean.setZero();
  kalman.covariance.setZero();
}

void EigenPerceptron(const float* x, float* y) {
  const auto& [w1, w2, w3, b1, b2, b3] = perceptron;
  Matrix<64> h1 = b1, h2 = b2;
  h1.noalias() += w1 * Input<32>(x);
  h1 = h1.cwiseMax(0);
  h2.noalias() += w2 * h1;
  h2 = h2.cwiseMax(0);
  Output<2>(y).noalias() = w3.lazyProduct(h2) + b3;
}

void EigenLstm(const float* x, float* y) {
  auto& [w, r, b, h, c] = lstm;
  Matrix<64> sums = b;
  sums.noalias() += w * Input<16>(x);
  sums.noalias() += r * h;
  const Eigen::Array<float, 48, 1> gates = sums.head<48>().array().logistic();
  c = gates.tail<16>() * c.array() +
      gates.head<16>() * sums.tail<16>().array().tanh();
  h = gates.segment<16>(16) * c.array().tanh();
  Output<16>(y).noalias() = h;
}

void EigenKalman(const float* x, float* y) {
  auto& [f, push, covariance, h, noise, mean] = kalman;
  const Matrix<6> predicted = f * mean;
  const Matrix<6, 6> p = f * covariance * f.transpose() + push;
  const Matrix<3, 6> hp = h * p;
  const Eigen::LLT<Matrix<3, 3>> factor(hp * h.transpose() + noise);
  const Matrix<3> z = factor.matrixL().solve(Input<3>(x) - h * predicted);
  // Eigen unrolls the solve only for one column at a time.
  Matrix<3, 6> gain;
  for (int j = 0; j < 6; ++j) gain.col(j) = factor.matrixL().solve(hp.col(j));
  mean = predicted + gain.transpose() * z;
  covariance = p - gain.transpose() * gain;
  Output<6>(y).noalias() = mean;
}

void EigenKalmanByInverse(const float* x, float* y) {
  auto& [f, push, covariance, h, noise, mean] = kalman;
  const Matrix<6> predicted = f * mean;
  const Matrix<6, 6> p = f * covariance * f.transpose() + push;
  const Matrix<6, 3> ph = p * h.transpose();
  const Matrix<3, 3> s = h * ph + noise;
  const Matrix<6, 3> gain = ph * s.inverse();
  mean = predicted + gain * (Input<3>(x) - h * predicted);
  covariance = p - gain * ph.transpose();
  Output<6>(y).noalias() = mean;
}
