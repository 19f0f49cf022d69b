/* As tests/emitters/guest_bundle.c, for one input and one output, but the core
 * must first expand the code into working memory. A plain copy stands in for zstd. */
#include "ingot.h"
#include "ingot_format.h"
#include "tests/emitters/guest.h"

static int copy(void* user, void* to, size_t to_bytes, const void* from, size_t from_bytes) {
  (void)user;
  for (size_t i = 0; i < from_bytes; ++i) ((volatile char*)to)[i] = ((const char*)from)[i];
  return to_bytes == from_bytes;
}

static void mark_code_as_compressed(ingot_format_header* header) {
  ingot_format_section* section = (ingot_format_section*)(header + 1);
  while (section->kind != INGOT_SECTION_CODE) ++section;
  section->compression = INGOT_COMPRESSION_ZSTD;
}

void guest_run(const guest_header* header, void* const* parts) {
  static const ingot_options options = {.flags = INGOT_SKIP_CHECKSUMS, .decompress = copy};
  ingot_bundle bundle;
  ingot_model model;
  ingot_context context;
  ingot_error* error = parts[1];
  char* memory = parts[2];
  const size_t half = header->sizes[2] / 2;
  ingot_tensor tensors[2];
  for (size_t i = 0; i < sizeof tensors; ++i) ((volatile char*)tensors)[i] = 0;
  for (int i = 0; i < 2; ++i) {
    tensors[i].data = parts[3 + i];
    tensors[i].bytes = header->sizes[3 + i];
  }
  mark_code_as_compressed(parts[0]);
  if (ingot_bundle_open(&bundle, parts[0], header->sizes[0], &options, error) ||
      ingot_model_init(&model, &bundle, 0, memory + half, half, error) ||
      ingot_context_init(&context, &model, memory, half, error) ||
      ingot_run(&context, 0, tensors, 1, tensors + 1, 1, error)) {
    return;
  }
  error->message[0] = 0;
}
