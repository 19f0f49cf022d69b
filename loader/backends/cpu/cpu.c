/* The CPU back end under an operating system: mapped memory, threads and timing. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/cpu/threads.h"
#ifndef INGOT_NO_THREADS
#include "loader/backends/cpu/pace.h"
#endif

#define MAX_THREADS 256

typedef struct cpu_context {
  size_t working_bytes; /* the arena and every worker's scratch; the state follows them */
  ingot_pool* pool;
  struct ingot_pace* paces; /* with a pool, one for each entry point */
} cpu_context;

/* More threads than any launch has tiles would only ever wait. */
static uint32_t useful_threads(const ingot_model* model, uint32_t asked) {
#ifdef INGOT_NO_THREADS
  (void)model;
  (void)asked;
  return 1;
#else
  const ingot_format_kernel* kernels = ingot_kernels(model);
  uint32_t tiles = 1;
  for (uint32_t i = 0; i < model->variant_->kernels.count; ++i) {
    if (kernels[i].grid[0] > tiles) tiles = kernels[i].grid[0];
  }
  if (tiles > MAX_THREADS) tiles = MAX_THREADS;
  if (!asked && tiles > 1) asked = ingot_available_processors();
  return asked && asked < tiles ? asked : tiles;
#endif
}

static ingot_status cpu_create(ingot_context* context, const ingot_context_options* options,
                               ingot_error* error) {
  const ingot_model* model = context->model;
  cpu_context* cpu = context->device_ = calloc(1, sizeof *cpu);
  if (!cpu) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  size_t arena, scratch;
  ingot_working_bytes(model, &arena, &scratch);
  context->threads = useful_threads(model, options->threads);
  if (scratch < SIZE_MAX / 4 / context->threads) {
    cpu->working_bytes = arena + scratch * context->threads;
    context->arena_ = ingot_map(cpu->working_bytes + model->state_bytes);
  }
  if (!context->arena_) {
    return ingot_fail(error, INGOT_ERROR_MEMORY, "cannot allocate %z bytes of working memory",
                      cpu->working_bytes + model->state_bytes);
  }
  context->scratch_ = context->arena_ + arena;
  context->state_ = context->arena_ + cpu->working_bytes;
#ifndef INGOT_NO_THREADS
  if (context->threads > 1) {
    cpu->paces = calloc(model->bundle.entry_count, sizeof *cpu->paces);
    if (cpu->paces) cpu->pool = ingot_pool_create(context->threads, context->scratch_, scratch);
    if (!cpu->pool) {
      return ingot_fail(error, INGOT_ERROR_MEMORY, "cannot start %u threads", context->threads);
    }
  }
#endif
  return INGOT_OK;
}

static void cpu_destroy(ingot_context* context) {
  cpu_context* cpu = context->device_;
  if (!cpu) return;
#ifndef INGOT_NO_THREADS
  if (cpu->pool) ingot_pool_destroy(cpu->pool);
#endif
  ingot_unmap(context->arena_, cpu->working_bytes + context->model->state_bytes);
  free(cpu->paces);
  free(cpu);
}

static void run_alone(const ingot_call* call) {
  const ingot_context* context = call->context;
  ingot_cursor cursor;
  ingot_cursor_start(&cursor, context, call->entry);
  const ingot_format_command* launch;
  while ((launch = ingot_cursor_next(&cursor, ingot_read_cpu_flag))) {
    const uint64_t start = context->profile_ ? ingot_nanoseconds() : 0;
    ingot_run_tiles(call, launch, cursor.trips, 0, ingot_kernel(context->model, launch)->grid[0],
                    context->scratch_);
    if (context->profile_) *ingot_profile_counter(context, launch) += ingot_nanoseconds() - start;
  }
}

#ifndef INGOT_NO_THREADS
/* Runs of different lengths cannot be compared, so those are always shared. */
static void run_with_pool(const ingot_call* call, cpu_context* cpu) {
  const ingot_context* context = call->context;
  ingot_pace* pace = cpu->paces + call->entry;
  const uint64_t start = ingot_nanoseconds();
  if (ingot_pace_is_alone(pace)) {
    run_alone(call);
  } else {
    ingot_pool_run(cpu->pool, call);
  }
  if (!context->profile_ && !context->model->bundle.dimension_count)
    ingot_pace_record(pace, ingot_nanoseconds() - start, context->threads);
}
#endif

static ingot_status cpu_run(const ingot_call* call, ingot_error* error) {
  const ingot_context* context = call->context;
  cpu_context* cpu = context->device_;
  (void)error;
  if (context->flags_ & INGOT_POISON) memset(context->arena_, 0xff, cpu->working_bytes);
#ifndef INGOT_NO_THREADS
  if (cpu->pool) {
    run_with_pool(call, cpu);
    return INGOT_OK;
  }
#endif
  run_alone(call);
  return INGOT_OK;
}

static ingot_status cpu_wait(ingot_context* context, ingot_error* error) {
  (void)context;
  (void)error;
  return INGOT_OK;
}

static ingot_status cpu_allocate(ingot_context* context, size_t bytes, void** memory,
                                 ingot_error* error) {
  (void)context;
  *memory = ingot_allocate_aligned(INGOT_ALIGNMENT, bytes);
  if (*memory) return INGOT_OK;
  return ingot_fail(error, INGOT_ERROR_MEMORY, "cannot allocate %z bytes", bytes);
}

static void cpu_free(ingot_context* context, void* memory) {
  (void)context;
  ingot_free_aligned(memory);
}

static ingot_status cpu_write(ingot_context* context, void* memory, const void* from, size_t bytes,
                              ingot_error* error) {
  (void)context;
  (void)error;
  if (bytes && from) memcpy(memory, from, bytes);
  if (bytes && !from) memset(memory, 0, bytes);
  return INGOT_OK;
}

static ingot_status cpu_read(ingot_context* context, void* memory, void* to, size_t bytes,
                             ingot_error* error) {
  return cpu_write(context, to, memory, bytes, error);
}

static void cpu_unload(ingot_model* model) { (void)model; }

static const ingot_driver cpu_driver = {cpu_create,   cpu_destroy, cpu_unload, cpu_run, cpu_wait,
                                        cpu_allocate, cpu_free,    cpu_write,  cpu_read};

/* Kernels gave up the red zone in the release that gave each a landing pad. */
static int may_use_red_zone(const ingot_model* model) {
  static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
  if (!model->variant_->kernels.count) return 0;
  const size_t offset = ingot_kernels(model)->offset;
  return ingot_slot(&model->bundle, model->variant_, INGOT_SLOT_CODE)->bytes <
             offset + sizeof endbr64 ||
         memcmp(model->sections_[INGOT_SLOT_CODE] + offset, endbr64, sizeof endbr64) != 0;
}

ingot_status ingot_cpu_load(ingot_model* model, ingot_error* error) {
  ingot_cpu cpu;
  ingot_cpu_detect(&cpu);
  ingot_amend_cpu(&cpu);
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "");
  if (!ingot_cpu_fits(&model->bundle, model->variant_, &cpu, error)) return INGOT_ERROR_UNSUPPORTED;
  model->driver_ = &cpu_driver;
  const ingot_status status = ingot_place_sections(model, error);
  if (status || INGOT_KEEPS_RED_ZONE || !may_use_red_zone(model)) return status;
  return ingot_fail(error, INGOT_ERROR_UNSUPPORTED,
                    "code from Ingot 0.1.0 is not safe on Windows; compile the model again");
}
