/* Runs exported models from C. Link with -lexecutorch_aoti. docs/c.md has examples.
 *
 * Every function may be called from any thread. Later releases only add functions, and fields at
 * the end of the structs that begin with their own size. */
#ifndef EXECUTORCH_AOTI_H
#define EXECUTORCH_AOTI_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define EXECUTORCH_AOTI_C_API __attribute__((visibility("default")))
#elif defined(executorch_aoti_EXPORTS)
#define EXECUTORCH_AOTI_C_API __declspec(dllexport)
#else
#define EXECUTORCH_AOTI_C_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  EXECUTORCH_AOTI_OK = 0,
  EXECUTORCH_AOTI_ENDED = 1, /* No failure: the answer has no more tokens. */
  EXECUTORCH_AOTI_INVALID_ARGUMENT = 2,
  EXECUTORCH_AOTI_OUT_OF_MEMORY = 3,
  EXECUTORCH_AOTI_FAILED = 4
} executorch_aoti_status;

/* The cause and the fix of this thread's last failure. Valid until its next one. */
EXECUTORCH_AOTI_C_API const char* executorch_aoti_last_error(void);

/* Models. A folder holds native code, which loading runs: load only folders that you trust. */

typedef struct executorch_aoti_model executorch_aoti_model;

/* Zero leaves a field at its default. */
typedef struct {
  size_t size;                  /* sizeof(executorch_aoti_load_options) */
  const char* device;           /* "cuda:N" */
  int32_t threads;              /* The most to use on the host. */
  int32_t max_sessions;         /* How many answers are decoded at once. Others wait. */
  int64_t max_length;           /* The most tokens of a conversation. */
  const char* const* libraries; /* The kernels of custom operators; a null ends the list. */
} executorch_aoti_load_options;

/* Paths are UTF-8 on Windows. `options` may be null. */
EXECUTORCH_AOTI_C_API executorch_aoti_status executorch_aoti_load(
    const char* folder, const executorch_aoti_load_options* options, executorch_aoti_model** model);

/* Its sessions and results stay valid. */
EXECUTORCH_AOTI_C_API void executorch_aoti_model_free(executorch_aoti_model* model);

/* Methods. */

typedef enum {
  EXECUTORCH_AOTI_UINT8 = 0,
  EXECUTORCH_AOTI_INT8 = 1,
  EXECUTORCH_AOTI_INT16 = 2,
  EXECUTORCH_AOTI_INT32 = 3,
  EXECUTORCH_AOTI_INT64 = 4,
  EXECUTORCH_AOTI_FLOAT16 = 5,
  EXECUTORCH_AOTI_FLOAT32 = 6,
  EXECUTORCH_AOTI_FLOAT64 = 7,
  EXECUTORCH_AOTI_BOOL = 11,
  EXECUTORCH_AOTI_BFLOAT16 = 15
} executorch_aoti_dtype;

/* Contiguous, in the host's memory. */
typedef struct {
  const void* data;
  const int64_t* shape;
  int32_t rank;
  int32_t dtype; /* An executorch_aoti_dtype, or another of torch's ScalarType codes. */
} executorch_aoti_tensor;

typedef struct executorch_aoti_results executorch_aoti_results;

/* `inputs` are the method's tensors, in order. Other inputs keep their values from the export. */
EXECUTORCH_AOTI_C_API executorch_aoti_status executorch_aoti_call(
    executorch_aoti_model* model, const char* method, const executorch_aoti_tensor* inputs,
    size_t count, executorch_aoti_results** results);

/* A number is a tensor of rank 0, text is its UTF-8 bytes, and None is an empty tensor. */
EXECUTORCH_AOTI_C_API const executorch_aoti_tensor* executorch_aoti_results_tensors(
    const executorch_aoti_results* results, size_t* count);
EXECUTORCH_AOTI_C_API void executorch_aoti_results_free(executorch_aoti_results* results);

/* Gives every buffer of the model the value that it was exported with. */
EXECUTORCH_AOTI_C_API executorch_aoti_status executorch_aoti_reset(executorch_aoti_model* model);

/* Generation. A session is a conversation: feed it tokens, take its answer, and feed it more.
 * The answers of all sessions of a model are decoded as one batch. */

typedef struct executorch_aoti_session executorch_aoti_session;

/* Zero leaves a rule off, so an empty struct is greedy. */
typedef struct {
  size_t size; /* sizeof(executorch_aoti_sampling) */
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty; /* Zero is the model's own. */
  float presence_penalty;
  float frequency_penalty;
  int32_t wants_logprobs;
  uint64_t seed;      /* Zero draws a new one for each answer. */
  int64_t max_tokens; /* Of each answer. Zero is the model's own limit, or the cache's. */
} executorch_aoti_sampling;

typedef enum {
  EXECUTORCH_AOTI_NOT_FINISHED = 0,
  EXECUTORCH_AOTI_FINISH_STOP = 1, /* The last token was one of the model's end tokens. */
  EXECUTORCH_AOTI_FINISH_LENGTH = 2,
  EXECUTORCH_AOTI_FINISH_CANCELLED = 3,
  EXECUTORCH_AOTI_FINISH_FAILED = 4
} executorch_aoti_finish;

/* With null for `sampling`, it samples as the model's generation config says. */
EXECUTORCH_AOTI_C_API executorch_aoti_status
executorch_aoti_session_open(executorch_aoti_model* model, const executorch_aoti_sampling* sampling,
                             executorch_aoti_session** session);

/* Adds tokens to those that were fed and taken so far, and begins a new answer. */
EXECUTORCH_AOTI_C_API executorch_aoti_status
executorch_aoti_session_feed(executorch_aoti_session* session, const int64_t* tokens, size_t count);

/* Waits for the next token, or gives EXECUTORCH_AOTI_ENDED. `logprob` may be null. */
EXECUTORCH_AOTI_C_API executorch_aoti_status
executorch_aoti_session_take(executorch_aoti_session* session, int64_t* token, float* logprob);

EXECUTORCH_AOTI_C_API executorch_aoti_finish
executorch_aoti_session_finish(executorch_aoti_session* session);

/* Ends the answer, also while another thread waits in take. The conversation stays. */
EXECUTORCH_AOTI_C_API void executorch_aoti_session_cancel(executorch_aoti_session* session);
EXECUTORCH_AOTI_C_API void executorch_aoti_session_free(executorch_aoti_session* session);

#ifdef __cplusplus
}
#endif

#endif
