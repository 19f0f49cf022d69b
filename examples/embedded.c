/* Runs the shapes model from an array inside the program. */
#include <ingot.h>
#include <stdio.h>

#include "shapes.h" /* written by `ingot embed` */

static float image[24 * 24];
static float scores[4];

int main(void) {
  const ingot_tensor input = {.data = image, .bytes = sizeof image, .dtype = INGOT_F32};
  const ingot_tensor output = {.data = scores, .bytes = sizeof scores, .dtype = INGOT_F32};
  ingot_model model;
  ingot_context context;
  ingot_error error;
  if (ingot_load_memory(&model, shapes_bundle, shapes_bundle_size, NULL, &error) ||
      ingot_context_create(&context, &model, NULL, &error) ||
      ingot_run(&context, 0, &input, 1, &output, 1, &error)) {
    return fprintf(stderr, "%s\n", error.message), 1;
  }
  printf("%s on %s:", model.target, model.device);
  for (size_t i = 0; i < sizeof scores / sizeof *scores; ++i) printf(" %g", scores[i]);
  printf("\n");
  ingot_context_destroy(&context);
  ingot_unload(&model);
}
