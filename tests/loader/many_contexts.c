/* For the sanitizers: four contexts of one model, with one to four threads each, run at once and
 * must all keep giving the first result. Prints how many allocations the runs made.
 * usage: many_contexts MODEL.bundle RUNS */
#include <ingot.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXTS = 4 };

int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void*, size_t),
                                              void (*on_free)(const volatile void*));

static ingot_model model;
static long runs;
static __thread int is_running;
static int allocations;

static void on_malloc(const volatile void* memory, size_t bytes) {
  (void)memory, (void)bytes;
  if (is_running) __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
}

static void on_free(const volatile void* memory) { (void)memory; }

static void* work(void* threads) {
  const ingot_context_options options = {.threads = (uint32_t)(uintptr_t)threads};
  ingot_context context;
  ingot_tensor_info in, out;
  if (ingot_context_create(&context, &model, &options, NULL) ||
      ingot_describe_tensor(&model.bundle, 0, INGOT_INPUT, 0, &in) ||
      ingot_describe_tensor(&model.bundle, 0, INGOT_OUTPUT, 0, &out)) {
    abort();
  }
  const ingot_tensor input = {.data = memset(malloc(in.bytes), 0x3c, in.bytes), .bytes = in.bytes};
  const ingot_tensor first = {.data = malloc(out.bytes), .bytes = out.bytes};
  const ingot_tensor later = {.data = malloc(out.bytes), .bytes = out.bytes};
  is_running = 1;
  for (long run = 0; run < runs; ++run) {
    if (ingot_run(&context, 0, &input, 1, run ? &later : &first, 1, NULL)) abort();
    if (run && memcmp(first.data, later.data, out.bytes) != 0) abort();
  }
  is_running = 0;
  free(input.data), free(first.data), free(later.data);
  ingot_context_destroy(&context);
  return NULL;
}

int main(int argc, char** argv) {
  const ingot_options options = {.backend = INGOT_BACKEND_CPU};
  if (argc != 3 || ingot_load(&model, argv[1], &options, NULL)) return 1;
  runs = strtol(argv[2], NULL, 10);
  __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
  pthread_t threads[CONTEXTS];
  for (uintptr_t i = 0; i < CONTEXTS; ++i) pthread_create(threads + i, NULL, work, (void*)(i + 1));
  for (int i = 0; i < CONTEXTS; ++i) pthread_join(threads[i], NULL);
  ingot_unload(&model);
  printf("%d\n", allocations);
}
