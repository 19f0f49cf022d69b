/* Runs any model once, in place from flash, and reports the time and the stack that it took. */
#include <ingot.h>

#include "board.h"
#include "model.h" /* written by `ingot embed` */

enum { MOST_TENSORS = 8 };

/* This is all the RAM there is, apart from the stack. The inputs and outputs lie in `memory`. */
static uint8_t memory[CONTEXT_BYTES] __attribute__((aligned(INGOT_ALIGNMENT)));
static ingot_model model;
static ingot_context context;
static ingot_tensor tensors[MOST_TENSORS];

static int failed(const char* why, uint32_t number) {
  print("error: ");
  print_number(why, number);
  return 1;
}

/* Checks the bundle, its checksums included, and that this processor can run it. */
static ingot_status load(void) {
  ingot_bundle bundle;
  ingot_status status = ingot_bundle_open(&bundle, model_bundle, sizeof model_bundle, NULL, NULL);
  if (!status) status = ingot_model_init(&model, &bundle, NULL, NULL, 0, NULL);
  if (!status) status = ingot_context_init(&context, &model, memory, sizeof memory, NULL);
  return status;
}

/* Reads input_0.bin, ... or writes output_0.bin, ... A real program has its sensors here. */
static int transfer(ingot_role role, const ingot_tensor* tensor, uint32_t index) {
  const char* pattern = role == INGOT_INPUT ? "input_#.bin" : "output_#.bin";
  char name[16];
  char* letter = name;
  do *letter++ = *pattern == '#' ? (char)('0' + index) : *pattern;
  while (*pattern++);
  return role == INGOT_INPUT ? read_file(name, tensor->data, tensor->bytes)
                             : write_file(name, tensor->data, tensor->bytes);
}

static void place(ingot_role role, ingot_tensor* tensor, uint32_t index) {
  ingot_tensor_info info;
  ingot_describe_tensor(&model.bundle, 0, role, index, &info);
  tensor->data = ingot_arena_tensor(&context, 0, role, index);
  tensor->bytes = info.bytes;
}

int main(void) {
  ingot_status status = load();
  if (status) return failed("the bundle is refused, with status ", status);
  ingot_entry_info entry;
  ingot_describe_entry(&model.bundle, 0, &entry);
  if (entry.input_count + entry.output_count > MOST_TENSORS) {
    return failed("the model has more inputs and outputs than ", MOST_TENSORS);
  }
  ingot_tensor* inputs = tensors;
  ingot_tensor* outputs = tensors + entry.input_count;
  for (uint32_t i = 0; i < entry.output_count; ++i) place(INGOT_OUTPUT, outputs + i, i);
  for (uint32_t i = 0; i < entry.input_count; ++i) {
    place(INGOT_INPUT, inputs + i, i);
    if (!transfer(INGOT_INPUT, inputs + i, i))
      return failed("no file of the right size: input ", i);
  }

  const uintptr_t stack = paint_stack();
  const uint32_t start = ticks();
  status = ingot_run(&context, 0, inputs, entry.input_count, outputs, entry.output_count, NULL);
  const uint32_t end = ticks();
  const uintptr_t lowest = lowest_stack();
  if (status) return failed("the run is refused, with status ", status);

  for (uint32_t i = 0; i < entry.output_count; ++i) {
    if (!transfer(INGOT_OUTPUT, outputs + i, i)) return failed("cannot write output ", i);
  }
  print_number("ticks: ", end - start);
  print_number("stack: ", stack - lowest);
  return 0;
}
