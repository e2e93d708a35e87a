/* Smooths a signal that comes in blocks of any length, from C. The session
 * carries the end of each block to the next call.
 *
 *   stream smoother.pbtxt */

#include <stdio.h>
#include <stdlib.h>

#include "doppio/workspace/c_api.h"

static void require(int success) {
  if (success) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s NET\n", argv[0]);
    return 1;
  }
  doppio_model* model = doppio_load(argv[1], NULL, /*threads=*/1);
  require(model != NULL);
  const doppio_carry carry = {"last", "next_last"};
  doppio_session* session = doppio_session_new(model, &carry, 1, NULL, 0);
  require(session != NULL);
  doppio_free(model);

  float signal[] = {2, 4, 6, 6, 0, 0};
  for (int start = 0, length = 1; start < 6; start += length++) {
    const doppio_tensor x = {"x", signal + start, DOPPIO_FLOAT32, 1, {length}};
    doppio_tensor y = {.name = "y"};
    require(doppio_session_run(session, &x, 1) == 0);
    require(doppio_session_get_output(session, &y) == 0);
    for (int i = 0; i < y.shape[0]; ++i) printf("%g\n", ((float*)y.data)[i]);
  }
  doppio_session_free(session);
  return 0;
}
