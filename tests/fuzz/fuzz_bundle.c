/* A libFuzzer target for everything that the loader does with a bundle short of executing it.
 * Checksums are skipped, or no mutation would get past them. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "loader/core/core.h"

static volatile size_t sink;

static void query(const ingot_context* context, uint32_t entry) {
  const ingot_bundle* bundle = &context->model->bundle;
  ingot_error error;
  for (int role = INGOT_INPUT; role <= INGOT_STATE; ++role) {
    ingot_tensor_info info;
    for (uint32_t i = 0; !ingot_describe_tensor(bundle, entry, role, i, &info); ++i) {
      sink = ingot_find_tensor(bundle, entry, role, info.name);
      sink = ingot_current_tensor(context, entry, role, i, &info, &error);
    }
  }
}

/* Reads the flags as zero, and touches every record that a launch would. */
static int never(const ingot_context* context, const ingot_format_command* repeat) {
  sink = ingot_read_cpu_flag(context, repeat);
  return 0;
}

static void walk(const ingot_context* context, uint32_t entry) {
  const ingot_model* model = context->model;
  const ingot_format_range* range = &ingot_plan(model, entry)->commands;
  const ingot_format_command* command =
      INGOT_RECORDS(&model->bundle, ingot_format_command, COMMANDS) + range->first;
  for (uint32_t i = 0; i < range->count; ++i) {
    if (command[i].kind == INGOT_COMMAND_REPEAT && command[i].operand > 16) return; /* too slow */
  }
  ingot_cursor cursor;
  ingot_cursor_start(&cursor, context, entry);
  while ((command = ingot_cursor_next(&cursor, never))) {
    sink = strlen(ingot_string(&model->bundle, ingot_kernel(model, command)->name));
    sink = model->sections_[INGOT_SLOT_CODE][ingot_kernel(model, command)->offset];
    for (uint32_t i = 0; i < command->arguments.count; ++i) {
      sink = ingot_arguments(&model->bundle, command)[i].space;
    }
  }
}

static void use(const ingot_bundle* bundle) {
  ingot_cpu cpu = {INGOT_ARCHITECTURE_X86_64, {0}};
  memset(cpu.features, 0xff, sizeof cpu.features);
  ingot_model model;
  ingot_error error;
  if (ingot_model_init(&model, bundle, &cpu, NULL, 0, &error)) return;
  const size_t bytes = ingot_context_bytes(&model);
  if (bytes > 1 << 18) return;
  void* memory = aligned_alloc(INGOT_ALIGNMENT, ingot_round_up(bytes + 1, INGOT_ALIGNMENT));
  ingot_context context;
  if (ingot_context_init(&context, &model, memory, bytes, &error)) abort();
  ingot_dimension_info dimension;
  for (uint32_t i = 0; !ingot_describe_dimension(bundle, i, &dimension); ++i) {
    ingot_set_dimension(&context, ingot_find_dimension(bundle, dimension.name), dimension.max,
                        &error);
  }
  ingot_metadata_info metadata;
  for (uint32_t i = 0; !ingot_describe_metadata(bundle, i, &metadata); ++i) {
    sink = ingot_find_metadata(bundle, metadata.name) + strlen(metadata.value);
  }
  for (uint32_t entry = 0; entry < bundle->entry_count; ++entry) {
    const int64_t shape[] = {1, 7};
    const ingot_tensor input = {.data = memory, .bytes = 28, .shape = shape, .rank = 2};
    query(&context, entry);
    sink = ingot_prepare(&context, entry, &input, 1, &error);
    walk(&context, entry);
  }
  for (uint32_t number = 1; bundle->checks_ && number; number <<= 1) {
    context.failed_check_ = number;
    if (ingot_report_check(&context, INGOT_OK, &error) != INGOT_ERROR_RANGE) abort();
    if (strlen(error.message) >= sizeof error.message) abort();
  }
  free(memory);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  void* copy;
  if (!size || posix_memalign(&copy, 4096, size)) return 0;
  const ingot_options options = {.flags = INGOT_SKIP_CHECKSUMS};
  ingot_bundle bundle;
  ingot_error error;
  if (!ingot_bundle_open(&bundle, memcpy(copy, data, size), size, &options, &error)) use(&bundle);
  free(copy);
  return 0;
}
