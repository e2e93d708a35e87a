// Serves one model from eight threads, and holds their answers to one thread's.
//
//   serve model.pbtxt weights.npz

#include <array>
#include <cmath>
#include <cstdio>
#include <future>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/workspace/predictor.h"

namespace {

using doppio::DType;
using doppio::Tensor;
using Pair = std::array<float, 2>;

// For each of many points on a spiral, the probabilities of the two classes.
std::vector<Pair> Classify(const doppio::Predictor& predictor, int client) {
  std::vector<Pair> answers(2000);
  float t = static_cast<float>(client);
  for (Pair& answer : answers) {
    t += 0.01f;
    Pair point = {t * std::cos(t) / 20, t * std::sin(t) / 20};
    const Tensor in[] = {Tensor::Borrow(DType::kFloat32, {1, 2}, point.data())};
    Tensor out[] = {Tensor::Borrow(DType::kFloat32, {1, 2}, answer.data())};
    predictor.Run(in, out);
  }
  return answers;
}

}  // namespace

int main(int argc, char** argv) try {
  DOPPIO_ENFORCE(argc == 3, "usage: {} NET WEIGHTS", argv[0]);
  const auto predictor = doppio::Predictor::FromFiles(argv[1], argv[2]);
  std::array<std::future<std::vector<Pair>>, 8> clients;
  for (int i = 0; i < 8; ++i)
    clients[i] =
        std::async(std::launch::async, Classify, std::cref(predictor), i);
  for (const auto& client : clients) client.wait();
  for (int i = 0; i < 8; ++i) {
    DOPPIO_ENFORCE(clients[i].get() == Classify(predictor, i),
                   "thread {} got other answers", i);
  }
  std::puts("Eight threads gave the serial results");
  return 0;
} catch (const doppio::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
