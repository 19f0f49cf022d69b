/* Reads NV12 frames from standard input, and prints a line with the planned path for each.
 * usage: drive DRIVING.bundle WARPS.txt [cpu|cuda|opencl]
 * Each frame takes the next nine numbers of WARPS.txt as its warp, and the last warp stays. */
#include <ingot.h>
#include <stdio.h>
#include <string.h>

static uint8_t frame[720][640];
static float warp[9], path[16];

static int fail(const char* message) { return fprintf(stderr, "error: %s\n", message), 1; }

/* Returns 1 for a new warp, 0 at the end of the file, and -1 for anything else. */
static int read_warp(FILE* file) {
  for (int i = 0; i < 9; ++i) {
    /* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): any float is a valid entry */
    const int count = fscanf(file, "%f", &warp[i]);
    if (count != 1) return count == EOF && i == 0 ? 0 : -1;
  }
  return 1;
}

static int drive(ingot_context* context, FILE* warps) {
  const ingot_tensor inputs[] = {{.data = frame, .bytes = sizeof frame, .dtype = INGOT_U8},
                                 {.data = warp, .bytes = sizeof warp, .dtype = INGOT_F32}};
  const ingot_tensor output = {.data = path, .bytes = sizeof path, .dtype = INGOT_F32};
  ingot_error error;
  size_t bytes;
  for (int is_first = 1; (bytes = fread(frame, 1, sizeof frame, stdin)); is_first = 0) {
    if (bytes != sizeof frame) return fail("the last frame is not a whole 640 x 480 one");
    if (read_warp(warps) < is_first) return fail("a warp needs nine numbers");
    /* The history stays in the context, on the GPU if there is one. */
    if (ingot_run(context, 0, inputs, 2, &output, 1, &error)) return fail(error.message);
    for (int i = 0; i < 16; ++i) printf("%g%c", path[i], i < 15 ? ' ' : '\n');
  }
  return 0;
}

int main(int argc, char** argv) {
  ingot_options options = {0}; /* by default, the best variant that runs here */
  if (argc == 4 && !strcmp(argv[3], "cpu")) options.backend = INGOT_BACKEND_CPU;
  if (argc == 4 && !strcmp(argv[3], "cuda")) options.backend = INGOT_BACKEND_CUDA;
  if (argc == 4 && !strcmp(argv[3], "opencl")) options.backend = INGOT_BACKEND_OPENCL;
  if (argc != (options.backend ? 4 : 3)) {
    return fputs("usage: drive DRIVING.bundle WARPS.txt [cpu|cuda|opencl]\n", stderr), 2;
  }
  FILE* warps = fopen(argv[2], "r");
  if (!warps) return perror(argv[2]), 1;

  ingot_model model;
  ingot_context context;
  ingot_error error;
  if (ingot_load(&model, argv[1], &options, &error) ||
      ingot_context_create(&context, &model, NULL, &error)) {
    return fail(error.message);
  }
  fprintf(stderr, "%s on %s\n", model.target, model.device);
  const int status = drive(&context, warps);
  ingot_context_destroy(&context);
  ingot_unload(&model);
  fclose(warps);
  return status;
}
