/* Runs a model with one input and one f32 output on zeros, and prints the first results.
 * usage: run_bundle MODEL.bundle [cpu|cuda|opencl] */
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
  ingot_options options = {0}; /* by default, the best variant that runs here */
  if (argc > 2 && !strcmp(argv[2], "cpu")) options.backend = INGOT_BACKEND_CPU;
  if (argc > 2 && !strcmp(argv[2], "cuda")) options.backend = INGOT_BACKEND_CUDA;
  if (argc > 2 && !strcmp(argv[2], "opencl")) options.backend = INGOT_BACKEND_OPENCL;
  ingot_model model;
  ingot_context context;
  ingot_error error;
  if (ingot_load(&model, argv[1], &options, &error) ||
      ingot_context_create(&context, &model, NULL, &error)) {
    return fprintf(stderr, "%s\n", error.message), 1;
  }
  ingot_tensor_info in = {0}, out = {0};
  ingot_describe_tensor(&model.bundle, 0, INGOT_INPUT, 0, &in);
  ingot_describe_tensor(&model.bundle, 0, INGOT_OUTPUT, 0, &out);
  ingot_tensor input = {
      .data = calloc(1, in.bytes), .bytes = in.bytes, .shape = in.shape, .rank = in.rank};
  ingot_tensor output = {.data = malloc(out.bytes), .bytes = out.bytes, .dtype = INGOT_F32};
  if (ingot_run(&context, 0, &input, 1, &output, 1, &error)) {
    return fprintf(stderr, "%s\n", error.message), 1;
  }
  printf("%s on %s:", model.target, model.device);
  for (size_t i = 0; i < out.bytes / sizeof(float) && i < 10; ++i)
    printf(" %g", ((float*)output.data)[i]);
  printf("\n");
  free(input.data), free(output.data);
  ingot_context_destroy(&context);
  ingot_unload(&model);
}
