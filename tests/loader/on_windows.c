/* Runs a model of one input and one output on Windows, from one raw file to another. The calls are
 * far enough apart for the workers to fall asleep, and the last takes device memory.
 * usage: on_windows BUNDLE TARGET THREADS CACHE INPUT OUTPUT */
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static ingot_error error;

static void check(ingot_status status) {
  if (status) printf("status %d: %s\n", status, error.message), exit(1);
}

static char* utf8(const wchar_t* text) {
  char* narrow = calloc(4096, 1);
  WideCharToMultiByte(CP_UTF8, 0, text, -1, narrow, 4095, NULL, NULL);
  return narrow;
}

/* There is no zstd here, so the test expands a bundle's code itself. It never runs. */
static int expand(void* user, void* to, size_t to_bytes, const void* from, size_t from_bytes) {
  (void)user, (void)from, (void)from_bytes;
  return fread(to, 1, to_bytes, fopen("expanded.bin", "rb")) > 0;
}

static ingot_tensor allocate(const ingot_model* model, ingot_role role) {
  ingot_tensor_info info;
  check(ingot_describe_tensor(&model->bundle, 0, role, 0, &info));
  return (ingot_tensor){.data = malloc(info.bytes), .bytes = info.bytes};
}

static ingot_tensor on_device(ingot_context* context, ingot_tensor host) {
  ingot_tensor tensor = {.bytes = host.bytes, .memory = INGOT_DEVICE};
  check(ingot_device_allocate(context, host.bytes, &tensor.data, &error));
  check(ingot_device_write(context, tensor.data, host.data, host.bytes, &error));
  return tensor;
}

int wmain(int argc, wchar_t** argv) {
  if (argc != 7) return 2;
  const ingot_options options = {
      .target = utf8(argv[2]), .decompress = expand, .cache_folder = utf8(argv[4])};
  const ingot_context_options threads = {.flags = INGOT_POISON, .threads = _wtoi(argv[3])};
  ingot_model model;
  ingot_context context;
  check(ingot_load(&model, utf8(argv[1]), &options, &error));
  check(ingot_context_create(&context, &model, &threads, &error));
  const ingot_tensor input = allocate(&model, INGOT_INPUT);
  const ingot_tensor first = allocate(&model, INGOT_OUTPUT), later = allocate(&model, INGOT_OUTPUT);
  if (fread(input.data, 1, input.bytes, _wfopen(argv[5], L"rb")) != input.bytes) return 2;

  for (int call = 0; call < 20; ++call) {
    check(ingot_run(&context, 0, &input, 1, call ? &later : &first, 1, &error));
    if (call && memcmp(first.data, later.data, first.bytes) != 0) return 3;
    Sleep(call % 4);
  }
  memset(later.data, 0, later.bytes);
  const ingot_tensor there[] = {on_device(&context, input), on_device(&context, later)};
  check(ingot_run(&context, 0, there, 1, there + 1, 1, &error));
  check(ingot_device_read(&context, there[1].data, later.data, later.bytes, &error));
  for (int i = 0; i < 2; ++i) ingot_device_free(&context, there[i].data);

  FILE* file = _wfopen(argv[6], L"wb");
  fwrite(first.data, 1, first.bytes, file);
  fwrite(later.data, 1, later.bytes, file);
  printf("%s on %s with %u threads\n", model.target, model.device, context.threads);
  ingot_context_destroy(&context);
  ingot_unload(&model);
  return fclose(file);
}
