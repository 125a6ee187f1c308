/* Continues token ids with an exported language model:
 *
 *   generate FOLDER 1 4093 198
 *
 * docs/c.md shows how to build it. */
#include <executorch_aoti.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static executorch_aoti_status checked(executorch_aoti_status status) {
  if (status == EXECUTORCH_AOTI_OK || status == EXECUTORCH_AOTI_ENDED) return status;
  fprintf(stderr, "error: %s\n", executorch_aoti_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  executorch_aoti_sampling greedy = {.size = sizeof greedy, .max_tokens = 32};
  executorch_aoti_model* model;
  executorch_aoti_session* session;
  int64_t prompt[256], token;
  const int count = argc - 2;

  if (count < 1 || count > 256) {
    fprintf(stderr, "usage: %s FOLDER TOKEN...  (at most 256 tokens)\n", argv[0]);
    return 2;
  }
  for (int i = 0; i < count; ++i) prompt[i] = strtoll(argv[i + 2], NULL, 10);

  checked(executorch_aoti_load(argv[1], NULL, &model));
  checked(executorch_aoti_session_open(model, &greedy, &session));
  checked(executorch_aoti_session_feed(session, prompt, (size_t)count));
  while (checked(executorch_aoti_session_take(session, &token, NULL)) == EXECUTORCH_AOTI_OK) {
    printf("%" PRId64 "\n", token);
  }
  executorch_aoti_session_free(session);
  executorch_aoti_model_free(model);
  return 0;
}
