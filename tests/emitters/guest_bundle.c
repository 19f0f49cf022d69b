/* Runs a bundle in place with the loader's core. The parts are the bundle, an ingot_error, working
 * memory, the inputs and the outputs, and the numbers count the last two. The third number, unless
 * zero, is the value of a dimension. */
#include "guest.h"
#include "ingot.h"

static void copy(volatile char* to, const char* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) to[i] = from[i];
}

void guest_run(const guest_header* header, void* const* parts) {
  ingot_bundle bundle;
  ingot_model model;
  ingot_context context;
  ingot_error* error = parts[1];
  ingot_tensor tensors[guest_max_parts];
  const uint32_t inputs = header->numbers[0];
  const uint32_t outputs = header->numbers[1];
  for (uint32_t i = 0; i < sizeof tensors; ++i) ((char*)tensors)[i] = 0;
  for (uint32_t i = 0; i < inputs + outputs; ++i) {
    tensors[i].data = parts[3 + i];
    tensors[i].bytes = header->sizes[3 + i];
  }
  if (ingot_bundle_open(&bundle, parts[0], header->sizes[0], 0, error) ||
      ingot_model_init(&model, &bundle, 0, 0, 0, error) ||
      ingot_context_init(&context, &model, parts[2], header->sizes[2], error) ||
      (header->numbers[2] && ingot_set_dimension(&context, 0, header->numbers[2], error))) {
    return;
  }
  for (uint32_t i = 0; i < inputs + outputs; ++i) {
    void* place = i < inputs ? ingot_arena_tensor(&context, 0, INGOT_INPUT, i)
                             : ingot_arena_tensor(&context, 0, INGOT_OUTPUT, i - inputs);
    if (!place) continue;
    copy(place, tensors[i].data, tensors[i].bytes);
    tensors[i].data = place;
  }
  if (ingot_run(&context, 0, tensors, inputs, tensors + inputs, outputs, error)) return;
  for (uint32_t i = inputs; i < inputs + outputs; ++i) {
    copy(parts[3 + i], tensors[i].data, tensors[i].bytes);
  }
  error->message[0] = 0;
}
