/* Runs the shapes model from an object file: no loader, no heap and no executable mapping. */
#include <stdio.h>

#include "classifier.h" /* written by `ingot object` */

static classifier_memory memory;
static float image[CLASSIFIER_INPUT_IMAGE_COUNT];
static float scores[CLASSIFIER_OUTPUT_SCORES_COUNT];

int main(void) {
  const classifier_call call = {.input_image = image, .output_scores = scores};
  classifier_reset(&memory);
  if (classifier_run(&memory, &call) != 0) {
    fprintf(stderr, "error: %s\n", classifier_failure(&memory));
    return 1;
  }
  printf("scores:");
  for (int i = 0; i < CLASSIFIER_OUTPUT_SCORES_COUNT; ++i) printf(" %g", scores[i]);
  printf("\n");
}
