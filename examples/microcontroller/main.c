// Learns sin(3x) on [-1, 1], from one sample at a time.

#include <math.h>

#include "board.h"
#include "model.h"

enum { kSteps = 20000, kTests = 21 };

static model_state state;

static float Predict(float x) {
  float y = NAN;
  model_run(&state, &x, &y);
  return y;
}

int main(void) {
  model_reset(&state);
  Print("Before training, at 0.5: ");
  PrintNumber(Predict(0.5f));

  const double rate = state.learning_rate[0];
  for (int step = 0; step < kSteps; ++step) {
    const float x = (float)(step * 61 % 101) / 50 - 1, target = sinf(3 * x);
    float loss;
    state.learning_rate[0] = rate * (kSteps - step) / kSteps;
    const int code = model_train(&state, &x, &target, &loss);
    if (code != 0) return Print(model_error(code)), 1;
  }

  float error = 0;
  for (int i = 0; i < kTests; ++i) {
    const float x = (float)i / 10 - 1;
    error += fabsf(Predict(x) - sinf(3 * x)) / kTests;
  }
  Print("Mean error after training: ");
  PrintNumber(error);
  return error < 0.02f ? 0 : 1;
}
