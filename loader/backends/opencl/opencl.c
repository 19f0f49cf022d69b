/* The OpenCL back end. Each launch command has a kernel object of its own, whose arguments are set
 * once; a run sets only trip numbers and the tensors that have moved. The queue runs in order,
 * which covers every dependency. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/opencl/opencl_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

/* An input or output, and where the kernels expect it. */
typedef struct opencl_binding {
  void* staging;
  void* buffer;
  uint64_t offset;
  int needs_update;
} opencl_binding;

typedef struct opencl_entry {
  void** kernels; /* one a command; NULL for a repeat */
  uint32_t input_count;
  uint32_t binding_count;
  opencl_binding* bindings; /* inputs, then outputs */
} opencl_entry;

typedef struct opencl_context {
  void* arena;
  void* dimensions;
  void* status_word; /* NULL without checks */
  int has_unread_status;
  void** images; /* NULL for each that holds weights */
  size_t arena_bytes;
  int32_t uploaded[INGOT_MAX_DIMENSIONS];
  opencl_entry* entries;
  int32_t flag_result; /* of the last failed read of a flag in this run */
} opencl_context;

static const opencl_api* opencl_api_of(const ingot_context* context) {
  return &((const opencl_model*)context->model->device_)->api;
}

/* ---- Memory. ---- */

static ingot_status opencl_allocate(ingot_context* context, size_t bytes, void** memory,
                                    ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  OPENCL_MAKE(*memory, clCreateBuffer, context->model->native_context, OPENCL_READ_WRITE,
              bytes ? bytes : 1, NULL);
  return INGOT_OK;
}

static void opencl_free(ingot_context* context, void* memory) {
  if (memory) opencl_api_of(context)->clReleaseMemObject(memory);
}

static ingot_status opencl_fill(const ingot_context* context, void* memory, uint8_t value,
                                size_t bytes, ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  if (!bytes) return INGOT_OK;
  OPENCL_TRY(clEnqueueFillBuffer, context->stream, memory, &value, 1, 0, bytes, 0, NULL, NULL);
  return INGOT_OK;
}

static ingot_status opencl_allocate_zeros(ingot_context* context, size_t bytes, void** memory,
                                          ingot_error* error) {
  const ingot_status status = opencl_allocate(context, bytes, memory, error);
  return status ? status : opencl_fill(context, *memory, 0, bytes, error);
}

static ingot_status opencl_wait(ingot_context* context, ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  opencl_context* opencl = context->device_;
  const size_t bytes = sizeof context->failed_check_;
  const int reads_status = opencl->has_unread_status;
  if (reads_status) {
    OPENCL_TRY(clEnqueueReadBuffer, context->stream, opencl->status_word, 0, 0, bytes,
               &context->failed_check_, 0, NULL, NULL);
  }
  OPENCL_TRY(clFinish, context->stream);
  opencl->has_unread_status = 0;
  if (!reads_status || !context->failed_check_) return INGOT_OK;
  return opencl_fill(context, opencl->status_word, 0, bytes, error);
}

static ingot_status opencl_write(ingot_context* context, void* memory, const void* from,
                                 size_t bytes, ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  if (from && bytes) {
    OPENCL_TRY(clEnqueueWriteBuffer, context->stream, memory, 1, 0, bytes, from, 0, NULL, NULL);
  }
  const ingot_status status = from ? INGOT_OK : opencl_fill(context, memory, 0, bytes, error);
  return status ? status : opencl_wait(context, error);
}

static ingot_status opencl_read(ingot_context* context, void* memory, void* to, size_t bytes,
                                ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  const opencl_context* opencl = context->device_;
  if (bytes)
    OPENCL_TRY(clEnqueueReadBuffer, context->stream, memory, 1, 0, bytes, to, 0, NULL, NULL);
  return opencl->has_unread_status ? opencl_wait(context, error) : INGOT_OK;
}

/* ---- Contexts. ---- */

/* A buffer comes with an offset. */
static uint32_t opencl_parameter_count(const ingot_format_argument* argument) {
  return argument->space == INGOT_SPACE_IMAGE ? 1 : 2;
}

/* Sets a launch's arguments: all of them, or only the tensors that need an update. */
static ingot_status opencl_set_arguments(const ingot_context* context, const opencl_entry* entry,
                                         const ingot_format_command* launch, void* kernel, int all,
                                         ingot_error* error) {
  const opencl_model* device = context->model->device_;
  const opencl_context* opencl = context->device_;
  const opencl_api* api = &device->api;
  const ingot_format_argument* argument = ingot_arguments(&context->model->bundle, launch);
  uint32_t next = 0;
  for (uint32_t i = 0; i < launch->arguments.count; ++i, ++argument) {
    const uint32_t first = next;
    next += opencl_parameter_count(argument);
    opencl_binding place = {0};
    switch (argument->space) {
      case INGOT_SPACE_CONSTANTS: place.buffer = device->constants[argument->index]; break;
      case INGOT_SPACE_STATE: place.buffer = context->state_; break;
      case INGOT_SPACE_ARENA: place.buffer = opencl->arena; break;
      case INGOT_SPACE_STATUS: place.buffer = opencl->status_word; break;
      case INGOT_SPACE_INPUT: place = entry->bindings[argument->index]; break;
      case INGOT_SPACE_OUTPUT: place = entry->bindings[entry->input_count + argument->index]; break;
      case INGOT_SPACE_IMAGE:
        place.buffer = device->images[argument->index];
        if (!place.buffer) place.buffer = opencl->images[argument->index];
        break;
      default: place.buffer = opencl->dimensions;
    }
    if (!all && !place.needs_update) continue;
    place.offset += ingot_offset(argument);
    OPENCL_TRY(clSetKernelArg, kernel, first, sizeof place.buffer, (const void*)&place.buffer);
    if (next == first + 1) continue;
    OPENCL_TRY(clSetKernelArg, kernel, first + 1, sizeof place.offset, &place.offset);
  }
  return INGOT_OK;
}

static ingot_status opencl_make_bindings(ingot_context* context, uint32_t number,
                                         opencl_entry* entry, ingot_error* error) {
  const ingot_bundle* bundle = &context->model->bundle;
  ingot_entry_info info;
  ingot_describe_entry(bundle, number, &info);
  const uint32_t count = info.input_count + info.output_count;
  entry->bindings = calloc(count + (size_t)1, sizeof *entry->bindings);
  if (!entry->bindings) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  entry->input_count = info.input_count;
  entry->binding_count = count;
  for (uint32_t i = 0; i < count; ++i) {
    const ingot_format_tensor* record =
        i < info.input_count
            ? ingot_tensor_record(bundle, number, INGOT_INPUT, i)
            : ingot_tensor_record(bundle, number, INGOT_OUTPUT, i - info.input_count);
    opencl_binding* binding = entry->bindings + i;
    const ingot_status status =
        opencl_allocate(context, (size_t)record->max_bytes, &binding->staging, error);
    if (status) return status;
    binding->buffer = binding->staging;
  }
  return INGOT_OK;
}

static ingot_status opencl_make_kernels(const ingot_context* context, uint32_t number,
                                        opencl_entry* entry, ingot_error* error) {
  const ingot_model* model = context->model;
  const opencl_model* device = model->device_;
  const opencl_api* api = &device->api;
  const ingot_format_range* range = &ingot_plan(model, number)->commands;
  const ingot_format_command* command =
      INGOT_RECORDS(&model->bundle, ingot_format_command, COMMANDS) + range->first;
  entry->kernels = (void**)calloc(range->count + (size_t)1, sizeof *entry->kernels);
  if (!entry->kernels) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  for (uint32_t i = 0; i < range->count; ++i, ++command) {
    if (command->kind != INGOT_COMMAND_LAUNCH) continue;
    OPENCL_MAKE(entry->kernels[i], clCreateKernel, device->program,
                ingot_string(&model->bundle, ingot_kernel(model, command)->name));
    const ingot_status status =
        opencl_set_arguments(context, entry, command, entry->kernels[i], 1, error);
    if (status) return status;
  }
  return INGOT_OK;
}

static ingot_status opencl_make_queue(ingot_context* context, void* queue, ingot_error* error) {
  const opencl_model* device = context->model->device_;
  const opencl_api* api = &device->api;
  const uint64_t wanted = context->profile_ ? OPENCL_QUEUE_PROFILING : 0;
  if (!queue) {
    OPENCL_MAKE(context->stream, clCreateCommandQueue, context->model->native_context,
                device->device, wanted);
    return INGOT_OK;
  }
  void* owner = NULL;
  uint64_t properties = 0;
  OPENCL_TRY(clGetCommandQueueInfo, queue, OPENCL_QUEUE_CONTEXT, sizeof owner, (void*)&owner, NULL);
  OPENCL_TRY(clGetCommandQueueInfo, queue, OPENCL_QUEUE_PROPERTIES, sizeof properties, &properties,
             NULL);
  if (owner != context->model->native_context || properties & OPENCL_QUEUE_OUT_OF_ORDER ||
      wanted & ~properties) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT,
                      "the queue must belong to the model's native_context, run in order, and "
                      "have profiling enabled if a profile is wanted");
  }
  OPENCL_TRY(clRetainCommandQueue, queue);
  context->stream = queue;
  return INGOT_OK;
}

static ingot_status opencl_create(ingot_context* context, const ingot_context_options* options,
                                  ingot_error* error) {
  const ingot_model* model = context->model;
  opencl_context* opencl = context->device_ = calloc(1, sizeof *opencl);
  if (opencl) opencl->entries = calloc(model->bundle.entry_count, sizeof *opencl->entries);
  if (!opencl || !opencl->entries) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  size_t scratch;
  void* state = NULL;
  ingot_working_bytes(model, &opencl->arena_bytes, &scratch);
  ingot_status status = opencl_make_queue(context, options->stream, error);
  if (!status) status = opencl_allocate(context, opencl->arena_bytes, &opencl->arena, error);
  if (!status) status = opencl_allocate(context, model->state_bytes, &state, error);
  context->state_ = state;
  if (!status) status = ingot_opencl_make_images(model, INGOT_SPACE_ARENA, &opencl->images, error);
  if (!status)
    status = opencl_allocate_zeros(context, sizeof opencl->uploaded, &opencl->dimensions, error);
  if (!status && model->bundle.checks_) {
    status = opencl_allocate_zeros(context, sizeof(uint32_t), &opencl->status_word, error);
  }
  for (uint32_t i = 0; !status && i < model->bundle.entry_count; ++i) {
    status = opencl_make_bindings(context, i, opencl->entries + i, error);
    if (!status) status = opencl_make_kernels(context, i, opencl->entries + i, error);
  }
  return status;
}

static void opencl_destroy(ingot_context* context) {
  const opencl_api* api = opencl_api_of(context);
  opencl_context* opencl = context->device_;
  if (!opencl) return;
  if (context->stream) api->clFinish(context->stream);
  for (uint32_t i = 0; opencl->entries && i < context->model->bundle.entry_count; ++i) {
    opencl_entry* entry = opencl->entries + i;
    for (uint32_t k = 0; entry->kernels && k < ingot_plan(context->model, i)->commands.count; ++k) {
      if (entry->kernels[k]) api->clReleaseKernel(entry->kernels[k]);
    }
    for (uint32_t k = 0; k < entry->binding_count; ++k) {
      opencl_free(context, entry->bindings[k].staging);
    }
    free((void*)entry->kernels);
    free(entry->bindings);
  }
  ingot_opencl_free_images(context->model->device_, opencl->images);
  opencl_free(context, opencl->arena);
  opencl_free(context, opencl->dimensions);
  opencl_free(context, opencl->status_word);
  opencl_free(context, context->state_);
  if (context->stream) api->clReleaseCommandQueue(context->stream);
  free(opencl->entries);
  free(opencl);
}

/* ---- Running. ---- */

/* Points the bindings at the call's tensors, and queues the copies of its host inputs. */
static ingot_status opencl_bind(const ingot_call* call, const opencl_entry* entry, int* uses_host,
                                ingot_error* error) {
  const ingot_context* context = call->context;
  const opencl_api* api = opencl_api_of(context);
  opencl_binding* binding = entry->bindings;
  for (int role = INGOT_INPUT; role <= INGOT_OUTPUT; ++role) {
    for (uint32_t i = 0; i < call->counts[role]; ++i, ++binding) {
      const ingot_tensor* tensor = call->tensors[role] + i;
      const size_t bytes = ingot_call_bytes(call, (ingot_role)role, i);
      const int is_staged = tensor->memory == INGOT_HOST || !bytes;
      /* The caller's handle is always set: a new buffer may reuse a released one's value. */
      binding->needs_update |= !is_staged || binding->buffer != binding->staging;
      binding->buffer = is_staged ? binding->staging : tensor->data;
      binding->offset = is_staged ? 0 : tensor->offset;
      if (!is_staged || !bytes) continue;
      *uses_host = 1;
      if (role == INGOT_INPUT) {
        OPENCL_TRY(clEnqueueWriteBuffer, context->stream, binding->staging, 0, 0, bytes,
                   (const uint8_t*)tensor->data + tensor->offset, 0, NULL, NULL);
      } else if (context->flags_ & INGOT_POISON) {
        const ingot_status status = opencl_fill(context, binding->staging, 0xff, bytes, error);
        if (status) return status;
      }
    }
  }
  return INGOT_OK;
}

static ingot_status opencl_rebind(const ingot_call* call, const opencl_entry* entry,
                                  ingot_error* error) {
  const ingot_model* model = call->context->model;
  const ingot_format_range* range = &ingot_plan(model, call->entry)->commands;
  const ingot_format_command* commands =
      INGOT_RECORDS(&model->bundle, ingot_format_command, COMMANDS) + range->first;
  for (uint32_t i = 0; i < range->count; ++i) {
    if (!entry->kernels[i]) continue;
    const ingot_status status =
        opencl_set_arguments(call->context, entry, commands + i, entry->kernels[i], 0, error);
    if (status) return status;
  }
  for (uint32_t i = 0; i < entry->binding_count; ++i) entry->bindings[i].needs_update = 0;
  return INGOT_OK;
}

static ingot_status opencl_add_time(const ingot_context* context, void* event, uint64_t* counter,
                                    ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  uint64_t start = 0, end = 0;
  OPENCL_TRY(clFinish, context->stream);
  OPENCL_TRY(clGetEventProfilingInfo, event, OPENCL_PROFILING_START, sizeof start, &start, NULL);
  OPENCL_TRY(clGetEventProfilingInfo, event, OPENCL_PROFILING_END, sizeof end, &end, NULL);
  *counter += end - start;
  return INGOT_OK;
}

static ingot_status opencl_launch(const ingot_context* context, const ingot_format_command* launch,
                                  void* object, const int32_t* trips, ingot_error* error) {
  const opencl_api* api = opencl_api_of(context);
  const ingot_format_kernel* kernel = ingot_kernel(context->model, launch);
  uint32_t first_trip = 0;
  for (uint32_t i = 0; kernel->scalar_count && i < launch->arguments.count; ++i) {
    first_trip += opencl_parameter_count(ingot_arguments(&context->model->bundle, launch) + i);
  }
  for (uint32_t i = 0; i < kernel->scalar_count; ++i) {
    OPENCL_TRY(clSetKernelArg, object, first_trip + i, sizeof *trips, trips + i);
  }
  size_t global[3], local[3];
  for (int axis = 0; axis < 3; ++axis) {
    local[axis] = kernel->block[axis];
    global[axis] = local[axis] * kernel->grid[axis];
  }
  void* event = NULL;
  OPENCL_TRY(clEnqueueNDRangeKernel, context->stream, object, 3, NULL, global, local, 0, NULL,
             context->profile_ ? &event : NULL);
  if (!event) return INGOT_OK;
  const ingot_status status =
      opencl_add_time(context, event, ingot_profile_counter(context, launch), error);
  api->clReleaseEvent(event);
  return status;
}

static int opencl_read_flag(const ingot_context* context, const ingot_format_command* repeat) {
  opencl_context* opencl = context->device_;
  if (repeat->operand <= INGOT_SHORT_REPEAT) return 1;
  uint8_t flag = 0;
  const size_t offset = (size_t)ingot_offset(ingot_arguments(&context->model->bundle, repeat));
  const int32_t result = opencl_api_of(context)->clEnqueueReadBuffer(
      context->stream, opencl->arena, 1, offset, 1, &flag, 0, NULL, NULL);
  if (result) opencl->flag_result = result;
  return !result && flag;
}

static ingot_status opencl_launch_all(const ingot_call* call, const opencl_entry* entry,
                                      ingot_error* error) {
  opencl_context* opencl = call->context->device_;
  opencl->flag_result = 0;
  opencl->has_unread_status = opencl->status_word != NULL;
  ingot_cursor cursor;
  ingot_cursor_start(&cursor, call->context, call->entry);
  const ingot_format_command* launch;
  while ((launch = ingot_cursor_next(&cursor, opencl_read_flag))) {
    const ingot_status status = opencl_launch(
        call->context, launch, entry->kernels[launch - cursor.first], cursor.trips, error);
    if (status) return status;
  }
  return opencl_check(opencl->flag_result, "clEnqueueReadBuffer", error);
}

static ingot_status opencl_enqueue(const ingot_call* call, int* uses_host, ingot_error* error) {
  const ingot_context* context = call->context;
  const opencl_api* api = opencl_api_of(context);
  opencl_context* opencl = context->device_;
  const opencl_entry* entry = opencl->entries + call->entry;
  /* A fill carries its value with it, so earlier runs that are still queued keep their own. */
  for (uint32_t i = 0; i < context->model->bundle.dimension_count; ++i) {
    const int32_t* value = context->dimensions_ + i;
    if (opencl->uploaded[i] == *value) continue;
    OPENCL_TRY(clEnqueueFillBuffer, context->stream, opencl->dimensions, value, sizeof *value,
               i * sizeof *value, sizeof *value, 0, NULL, NULL);
    opencl->uploaded[i] = *value;
  }
  const size_t poisoned = context->flags_ & INGOT_POISON ? opencl->arena_bytes : 0;
  ingot_status status = opencl_fill(context, opencl->arena, 0xff, poisoned, error);
  if (!status && context->flags_ & INGOT_POISON) {
    status = ingot_opencl_poison_images(context, opencl->images, error);
  }
  if (!status) status = opencl_bind(call, entry, uses_host, error);
  if (!status) status = opencl_rebind(call, entry, error);
  if (!status) status = opencl_launch_all(call, entry, error);
  for (uint32_t i = 0; !status && i < call->counts[INGOT_OUTPUT]; ++i) {
    const ingot_tensor* output = call->tensors[INGOT_OUTPUT] + i;
    const size_t bytes = ingot_call_bytes(call, INGOT_OUTPUT, i);
    if (output->memory != INGOT_HOST || !bytes) continue;
    OPENCL_TRY(clEnqueueReadBuffer, context->stream,
               entry->bindings[entry->input_count + i].staging, 0, 0, bytes,
               (uint8_t*)output->data + output->offset, 0, NULL, NULL);
  }
  return status;
}

static ingot_status opencl_run(const ingot_call* call, ingot_error* error) {
  const opencl_api* api = opencl_api_of(call->context);
  int uses_host = 0;
  const ingot_status status = opencl_enqueue(call, &uses_host, error);
  if (status) {
    opencl_wait(call->context, NULL); /* queued copies still use the caller's memory */
    return status;
  }
  if (uses_host || call->context->profile_) return opencl_wait(call->context, error);
  OPENCL_TRY(clFlush, call->context->stream);
  return INGOT_OK;
}

/* ---- Models. ---- */

static ingot_status opencl_take_context(ingot_model* model, void* context, ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  if (context) {
    OPENCL_TRY(clRetainContext, context);
  } else {
    OPENCL_MAKE(context, clCreateContext, NULL, 1, &opencl->device, NULL, NULL);
  }
  model->native_context = context;
  return INGOT_OK;
}

static ingot_status opencl_load_constants(const ingot_model* model, ingot_error* error) {
  opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  for (uint32_t slot = INGOT_SLOT_CONSTANTS; slot < model->variant_->sections.count; ++slot) {
    if (!ingot_opencl_needs_buffer(model, slot)) continue;
    const size_t bytes = (size_t)ingot_slot(&model->bundle, model->variant_, slot)->bytes;
    OPENCL_MAKE(opencl->constants[slot], clCreateBuffer, model->native_context,
                OPENCL_READ_ONLY | OPENCL_COPY_HOST_MEMORY, bytes ? bytes : 1,
                bytes ? (const void*)model->sections_[slot] : "");
  }
  return ingot_opencl_make_images(model, INGOT_SPACE_CONSTANTS, &opencl->images, error);
}

static void opencl_unload(ingot_model* model) {
  opencl_model* opencl = model->device_;
  for (int slot = 0; slot < INGOT_MAX_VARIANT_SECTIONS; ++slot) {
    if (opencl->constants[slot]) opencl->api.clReleaseMemObject(opencl->constants[slot]);
  }
  ingot_opencl_free_images(opencl, opencl->images);
  if (opencl->program) opencl->api.clReleaseProgram(opencl->program);
  if (model->native_context) opencl->api.clReleaseContext(model->native_context);
  free(opencl);
}

static const ingot_driver opencl_driver = {opencl_create, opencl_destroy, opencl_unload,
                                           opencl_run,    opencl_wait,    opencl_allocate,
                                           opencl_free,   opencl_write,   opencl_read};

ingot_status ingot_opencl_load(ingot_model* model, const ingot_options* options, int on_gpu,
                               ingot_error* error) {
  opencl_model* opencl = model->device_ = calloc(1, sizeof *opencl);
  if (!opencl) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  model->driver_ = &opencl_driver;
  ingot_status status = ingot_opencl_find_images(model, error);
  if (!status) status = ingot_opencl_find_device(model, options, on_gpu, error);
  if (!status) status = ingot_place_sections(model, error);
  if (!status) status = opencl_take_context(model, options->native_context, error);
  if (!status) status = ingot_opencl_build(model, options->cache_folder, error);
  if (!status) status = ingot_opencl_check_built_kernels(model, error);
  return status ? status : opencl_load_constants(model, error);
}

INGOT_END_FOREIGN_CALLS
