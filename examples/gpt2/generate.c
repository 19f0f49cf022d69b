/* Greedy decoding with a language model whose bundle has two entry points, "prefill" and "decode",
 * and keeps the key-value cache as state. Reads a prompt of token numbers from standard input, and
 * prints the tokens that follow it.
 *
 *   generate BUNDLE COUNT [cpu|cuda|opencl] < prompt.txt
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ingot.h"

enum { LONGEST_PROMPT = 4096 };

static ingot_error error;

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "error: %s\n", problem);
  exit(1);
}

static void check(ingot_status status) { require(status == INGOT_OK, error.message); }

static ingot_backend backend_named(const char* name) {
  if (strcmp(name, "cuda") == 0) return INGOT_BACKEND_CUDA;
  if (strcmp(name, "opencl") == 0) return INGOT_BACKEND_OPENCL;
  require(strcmp(name, "cpu") == 0, "the back end must be cpu, cuda or opencl");
  return INGOT_BACKEND_CPU;
}

static int64_t read_prompt(int64_t* tokens) {
  int64_t length = 0;
  char word[24];
  while (scanf("%23s", word) == 1) {
    char* end = NULL;
    require(length < LONGEST_PROMPT, "the prompt is too long");
    tokens[length++] = strtoll(word, &end, 10);
    require(*end == '\0', "the prompt must be token numbers");
  }
  return length;
}

/* Feeds tokens to an entry point, and gives the likeliest next one. */
static int64_t next_token(ingot_context* context, const char* entry, int64_t* tokens, int64_t count,
                          const ingot_tensor* logits) {
  const int64_t shape[] = {1, count};
  const ingot_tensor input = {tokens, count * sizeof *tokens, shape, 2, INGOT_I64, INGOT_HOST, 0};
  const float* scores = logits->data;
  size_t best = 0;
  check(ingot_run(context, ingot_find_entry(&context->model->bundle, entry), &input, 1, logits, 1,
                  &error));
  for (size_t i = 1; i < logits->bytes / sizeof *scores; ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  return (int64_t)best;
}

int main(int argc, char** argv) {
  static int64_t prompt[LONGEST_PROMPT];
  ingot_options options = {0};
  ingot_model model;
  ingot_context context;
  ingot_tensor_info info;
  require(argc == 3 || argc == 4, "usage: generate BUNDLE COUNT [cpu|cuda|opencl] < prompt.txt");
  const int64_t count = strtoll(argv[2], NULL, 10);
  const int64_t length = read_prompt(prompt);
  if (argc == 4) options.backend = backend_named(argv[3]);

  check(ingot_load(&model, argv[1], &options, &error));
  check(ingot_context_create(&context, &model, NULL, &error));
  check(ingot_describe_tensor(&model.bundle, 0, INGOT_OUTPUT, 0, &info));
  const ingot_tensor logits = {.data = malloc(info.bytes), .bytes = info.bytes, .dtype = INGOT_F32};
  require(logits.data != NULL, "out of memory");

  int64_t token = next_token(&context, "prefill", prompt, length, &logits);
  for (int64_t made = 1; made < count; ++made) {
    printf("%" PRId64 " ", token);
    /* No input's shape says how much of the cache is in use, so the caller does. */
    check(ingot_set_dimension(&context, ingot_find_dimension(&model.bundle, "past"),
                              length + made - 1, &error));
    token = next_token(&context, "decode", &token, 1, &logits);
  }
  printf("%" PRId64 "\n", token);

  free(logits.data);
  ingot_context_destroy(&context);
  ingot_unload(&model);
  return 0;
}
