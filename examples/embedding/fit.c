/* Teaches a net exclusive or, from C, and saves its weights.
 *
 *   fit model.pbtxt init.pbtxt weights.npz */

#include <stdio.h>
#include <stdlib.h>

#include "doppio/workspace/c_api.h"

static void require(int success) {
  if (success) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s NET INIT OUTPUT\n", argv[0]);
    return 1;
  }
  float points[4][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}}, probabilities[4][2];
  int32_t labels[4] = {0, 1, 1, 0};
  const doppio_tensor batch[] = {{"x", points, DOPPIO_FLOAT32, 2, {4, 2}},
                                 {"labels", labels, DOPPIO_INT32, 1, {4}}};
  doppio_tensor output = {
      "probabilities", probabilities, DOPPIO_FLOAT32, 2, {4, 2}};

  doppio_model* model = doppio_load(argv[1], argv[2], /*threads=*/1);
  require(model != NULL);
  require(doppio_start_training(model, "loss", "adam", 0.05) == 0);
  for (int step = 0; step < 200; ++step)
    require(doppio_train_step(model, batch, 2, NULL) == 0);
  require(doppio_predict(model, batch, 1, &output, 1) == 0);
  require(doppio_save(model, argv[3]) == 0);
  doppio_free(model);

  for (int i = 0; i < 4; ++i) {
    printf("%g xor %g = %.1f\n", points[i][0], points[i][1],
           probabilities[i][1]);
  }
  return 0;
}
