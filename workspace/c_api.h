/* Doppio from C99, and from any language that can call C. docs/embedding.md is
 * the guide.
 *
 * No exception gets out. A function that fails returns -1 or NULL, and
 * doppio_last_error says why. All may be called from several threads on one
 * model: predictions run side by side, and anything else waits its turn. A
 * fork() waits for the calls under way, and the child may use the model. */

#ifndef DOPPIO_WORKSPACE_C_API_H_
#define DOPPIO_WORKSPACE_C_API_H_

#include <stddef.h>
#include <stdint.h>

#include "doppio/core/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A complex number is its real part and then its imaginary one. A bool is one
 * byte, 0 or 1. */
enum {
  DOPPIO_FLOAT32,
  DOPPIO_FLOAT64,
  DOPPIO_COMPLEX64,
  DOPPIO_COMPLEX128,
  DOPPIO_INT32,
  DOPPIO_INT64,
  DOPPIO_UINT8,
  DOPPIO_BOOL,
  DOPPIO_FLOAT16,
  DOPPIO_BFLOAT16,
  DOPPIO_INT8,
  DOPPIO_INT16,
  DOPPIO_UINT16,
  DOPPIO_UINT32,
  DOPPIO_UINT64
};

#define DOPPIO_MAX_RANK 12

/* A dense row-major array in the caller's memory, and the blob that it is for.
 * No function keeps its pointers. */
typedef struct doppio_tensor {
  const char* name;
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[DOPPIO_MAX_RANK];
} doppio_tensor;

typedef struct doppio_model doppio_model;

/* The message of this thread's last failure, valid until its next one. */
DOPPIO_EXPORT const char* doppio_last_error(void);

/* What kind of failure that was; 0 if this thread has had none. Programs tell
 * failures apart by this, because the wording of a message may change. */
enum {
  DOPPIO_ERROR_INVALID = 1, /* Any mistake that has no code below. */
  DOPPIO_ERROR_NOT_FOUND,   /* No blob, operator or device has that name. */
  DOPPIO_ERROR_FILE,        /* The system could not read or write a file. */
  DOPPIO_ERROR_OUT_OF_MEMORY,
  DOPPIO_ERROR_NOT_FINITE,   /* A check met an infinity or a NaN. */
  DOPPIO_ERROR_SINGULAR,     /* Or a matrix is not positive definite. */
  DOPPIO_ERROR_OUT_OF_RANGE, /* An index or a label. */
  DOPPIO_ERROR_NO_GRADIENT   /* An operator lacks a gradient that is needed. */
};
DOPPIO_EXPORT int doppio_last_error_code(void);

/* Makes the process use the host's threads, or Doppio's own if `run` is NULL.
 * run(pool, count, task, data) must call task(data, i) for each i below count,
 * in any order and on any threads, and return when all have returned. It must
 * not start other calls of this API on the thread that waits, which may hold a
 * model's lock. No other call may be under way when this one is made. */
typedef void (*doppio_task)(void* data, int index);
DOPPIO_EXPORT void doppio_set_thread_pool(void (*run)(void* pool, int count,
                                                      doppio_task task,
                                                      void* data),
                                          void* pool);

/* The net is a .pbtxt, .prototxt, .pb or .onnx. The weights are an .npz, a
 * .safetensors, a net that makes them, or NULL. Each prediction or step uses
 * `threads` threads; 0 is all the cores. */
DOPPIO_EXPORT doppio_model* doppio_load(const char* net_path,
                                        const char* weights_path, int threads);
/* The same from the contents of those files, which are not kept. */
DOPPIO_EXPORT doppio_model* doppio_load_bytes(const void* net, size_t net_size,
                                              const void* weights,
                                              size_t weights_size, int threads);
/* Those two refuse a net that holds Save or Load, with which it could read or
 * replace any file. These allow them, for a net that you trust. */
DOPPIO_EXPORT doppio_model* doppio_load_with_file_operators(
    const char* net_path, const char* weights_path, int threads);
DOPPIO_EXPORT doppio_model* doppio_load_bytes_with_file_operators(
    const void* net, size_t net_size, const void* weights, size_t weights_size,
    int threads);
/* No other call on the model may be under way. Its sessions stay usable. NULL
 * is allowed. */
DOPPIO_EXPORT void doppio_free(doppio_model* model);

/* Writes the outputs, which must have the types and shapes of the results. If
 * one has no data, it gets its dtype, rank and shape filled in instead. A
 * session gives results of unknown shape in one run. */
DOPPIO_EXPORT int doppio_predict(doppio_model* model,
                                 const doppio_tensor* inputs, size_t num_inputs,
                                 doppio_tensor* outputs, size_t num_outputs);

/* Chooses what later steps minimise: a blob, or a standard loss such as
 * "cross_entropy(logits, labels)". It starts the optimizer afresh: "sgd",
 * "adam", "adagrad", "kfac" or "lbfgs". A learning rate of 0 is its default. */
DOPPIO_EXPORT int doppio_start_training(doppio_model* model, const char* loss,
                                        const char* optimizer,
                                        double learning_rate);

/* Each field that is 0 or NULL has its default. docs/fine-tuning.md describes
 * them, as flags of the same names. */
typedef struct doppio_training {
  const char* loss;
  const char* optimizer; /* By default "adam". */
  double learning_rate, weight_decay, clip;
  /* Patterns of parameters, with commas between them. */
  const char *train, *freeze;
  int64_t classes; /* For a new output layer. */
  int64_t lora;    /* The rank of the adapters. */
  int64_t micro_batch;
  int64_t memory; /* In bytes. */
} doppio_training;

/* The same with more options. The new output layer and the adapters stay part
 * of the model, and predictions use them. */
DOPPIO_EXPORT int doppio_start_training_with(doppio_model* model,
                                             const doppio_training* options);

/* Trains on one batch. `loss`, unless it is NULL, gets the loss before the
 * update. If that or a gradient is not finite, it fails and no weight changes.
 */
DOPPIO_EXPORT int doppio_train_step(doppio_model* model,
                                    const doppio_tensor* batch,
                                    size_t num_tensors, double* loss);

/* Writes the weights to an .npz or a .safetensors, or the model to an .onnx,
 * whole or not at all and with adapters merged in. A model that was loaded from
 * an .onnx is written as that file with new weights, so the file must still be
 * there. Any other is exported, for inputs like the last batch. */
DOPPIO_EXPORT int doppio_save(doppio_model* model, const char* path);
/* Writes the adapters with whatever else is trained, to an archive that
 * doppio_load takes as weights. */
DOPPIO_EXPORT int doppio_save_adapters(doppio_model* model, const char* path);

/* A session runs a model and keeps state from one call to the next. It is
 * doppio::Session, and workspace/session.h has the details. It is for one
 * thread at a time, which may be another in each call. Its calls take none of
 * the model's locks, so the model cannot be trained while it has sessions, and
 * a child of fork() must not use a session that was in the middle of a call. */
typedef struct doppio_session doppio_session;

/* An input, and the output that it takes in the next call. */
typedef struct doppio_carry {
  const char* input;
  const char* output;
} doppio_carry;

/* With no `outputs` it gives those of the net that are not carried. */
DOPPIO_EXPORT doppio_session* doppio_session_new(doppio_model* model,
                                                 const doppio_carry* carry,
                                                 size_t num_carried,
                                                 const char* const* outputs,
                                                 size_t num_outputs);
/* The copy has the same state, and may run beside the original. */
DOPPIO_EXPORT doppio_session* doppio_session_copy(
    const doppio_session* session);
/* NULL is allowed. */
DOPPIO_EXPORT void doppio_session_free(doppio_session* session);

/* What each call must be fed, what it gives, and the inputs that are carried,
 * as the net declares them. A dtype, a rank or an extent may be DOPPIO_UNKNOWN.
 * The lists have no data, and live as long as the session. */
enum { DOPPIO_UNKNOWN = -1 };
DOPPIO_EXPORT const doppio_tensor* doppio_session_inputs(
    const doppio_session* session, size_t* count);
DOPPIO_EXPORT const doppio_tensor* doppio_session_outputs(
    const doppio_session* session, size_t* count);
DOPPIO_EXPORT const doppio_tensor* doppio_session_states(
    const doppio_session* session, size_t* count);

/* A carried input that is among the inputs replaces the state. If the call
 * fails, the state is as it was. */
DOPPIO_EXPORT int doppio_session_run(doppio_session* session,
                                     const doppio_tensor* inputs,
                                     size_t num_inputs);
/* Each takes a tensor that has its name, and fills in the rest. The data is the
 * session's, and may be read until the session is next run, set or reset. */
DOPPIO_EXPORT int doppio_session_get_output(const doppio_session* session,
                                            doppio_tensor* output);
DOPPIO_EXPORT int doppio_session_get_state(const doppio_session* session,
                                           doppio_tensor* state);
DOPPIO_EXPORT int doppio_session_set_state(doppio_session* session,
                                           const doppio_tensor* state);
/* Returns to the state that a new session has. */
DOPPIO_EXPORT int doppio_session_reset(doppio_session* session);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_WORKSPACE_C_API_H_ */
