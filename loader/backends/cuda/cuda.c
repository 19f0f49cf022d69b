/* The CUDA back end. Every call makes the model's CUDA context current and then restores the
 * caller's, so contexts work from any thread and beside any other user of CUDA. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/cuda/cuda_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

#define CUDA_ALIGNMENT 256
#define CUDA_ELF_HEADER_BYTES 64

ingot_status ingot_cuda_check(const cuda_api* api, int result, const char* function,
                              ingot_error* error) {
  if (!result) return INGOT_OK;
  const char* name = NULL;
  api->cuGetErrorName(result, &name);
  return ingot_fail(error, result == CUDA_OUT_OF_MEMORY ? INGOT_ERROR_MEMORY : INGOT_ERROR_DRIVER,
                    "%s failed with %s (%u)", function, name ? name : "an unknown error",
                    (uint32_t)result);
}

static const cuda_api* cuda_api_of(const ingot_model* model) {
  return &((const cuda_model*)model->device_)->api;
}

ingot_status ingot_cuda_enter(const ingot_model* model, ingot_error* error) {
  const cuda_api* api = cuda_api_of(model);
  CUDA_TRY(cuCtxPushCurrent_v2, model->native_context);
  return INGOT_OK;
}

ingot_status ingot_cuda_leave(const ingot_model* model, ingot_status status) {
  void* popped;
  cuda_api_of(model)->cuCtxPopCurrent_v2(&popped);
  return status;
}

/* ---- Memory. ---- */

static ingot_status cuda_upload(const cuda_api* api, cuda_address to, const void* from,
                                size_t bytes, void* stream, ingot_error* error) {
  if (bytes && from) CUDA_TRY(cuMemcpyHtoDAsync_v2, to, from, bytes, stream);
  if (bytes && !from) CUDA_TRY(cuMemsetD8Async, to, 0, bytes, stream);
  CUDA_TRY(cuStreamSynchronize, stream);
  return INGOT_OK;
}

static ingot_status cuda_download(const cuda_api* api, void* to, cuda_address from, size_t bytes,
                                  void* stream, ingot_error* error) {
  if (bytes) CUDA_TRY(cuMemcpyDtoHAsync_v2, to, from, bytes, stream);
  CUDA_TRY(cuStreamSynchronize, stream);
  return INGOT_OK;
}

static ingot_status cuda_reserve(const cuda_api* api, cuda_address* address, size_t bytes,
                                 ingot_error* error) {
  CUDA_TRY(cuMemAlloc_v2, address, bytes ? bytes : 1);
  return INGOT_OK;
}

/* Follows a wait for the stream that gave `status`, and returns that. */
static ingot_status cuda_take_status_word(ingot_context* context, ingot_status status) {
  uint32_t* word = ((cuda_context*)context->device_)->status_word;
  if (!status && word && *word) {
    context->failed_check_ = *word;
    *word = 0;
  }
  return status;
}

static ingot_status cuda_write(ingot_context* context, void* memory, const void* from, size_t bytes,
                               ingot_error* error) {
  const ingot_model* model = context->model;
  const ingot_status status = CUDA_WITHIN(model, cuda_upload(cuda_api_of(model), (uintptr_t)memory,
                                                             from, bytes, context->stream, error));
  return cuda_take_status_word(context, status);
}

static ingot_status cuda_read(ingot_context* context, void* memory, void* to, size_t bytes,
                              ingot_error* error) {
  const ingot_model* model = context->model;
  const ingot_status status = CUDA_WITHIN(
      model,
      cuda_download(cuda_api_of(model), to, (uintptr_t)memory, bytes, context->stream, error));
  return cuda_take_status_word(context, status);
}

static ingot_status cuda_wait(ingot_context* context, ingot_error* error) {
  return cuda_read(context, NULL, NULL, 0, error);
}

static ingot_status cuda_allocate(ingot_context* context, size_t bytes, void** memory,
                                  ingot_error* error) {
  const ingot_model* model = context->model;
  cuda_address address = 0;
  const ingot_status status =
      CUDA_WITHIN(model, cuda_reserve(cuda_api_of(model), &address, bytes, error));
  *memory = (void*)(uintptr_t)address;
  return status;
}

static void cuda_free(ingot_context* context, void* memory) {
  if (ingot_cuda_enter(context->model, NULL)) return;
  cuda_api_of(context->model)->cuMemFree_v2((uintptr_t)memory);
  ingot_cuda_leave(context->model, INGOT_OK);
}

/* ---- Contexts. ---- */

/* Gives each of an entry point's tensors a place in the staging buffers, and raises `bytes`. */
static int cuda_plan_bindings(const ingot_bundle* bundle, uint32_t entry, cuda_graph* graph,
                              size_t* bytes) {
  ingot_entry_info info;
  ingot_describe_entry(bundle, entry, &info);
  graph->input_count = info.input_count;
  graph->binding_count = info.input_count + info.output_count;
  graph->bindings = calloc(graph->binding_count + (size_t)1, sizeof *graph->bindings);
  if (!graph->bindings) return 0;
  size_t end = 0;
  for (uint32_t i = 0; i < graph->binding_count; ++i) {
    const ingot_format_tensor* record =
        i < info.input_count
            ? ingot_tensor_record(bundle, entry, INGOT_INPUT, i)
            : ingot_tensor_record(bundle, entry, INGOT_OUTPUT, i - info.input_count);
    if ((end | record->max_bytes) > SIZE_MAX / 8) return 0;
    graph->bindings[i].staging = end;
    end += ingot_round_up((size_t)record->max_bytes, CUDA_ALIGNMENT);
  }
  if (end > *bytes) *bytes = end;
  return 1;
}

static ingot_status cuda_allocate_working_memory(ingot_context* context, size_t staging_bytes,
                                                 ingot_error* error) {
  const cuda_api* api = cuda_api_of(context->model);
  cuda_context* cuda = context->device_;
  size_t scratch;
  ingot_working_bytes(context->model, &cuda->arena_bytes, &scratch);
  const size_t state = ingot_round_up(cuda->arena_bytes, CUDA_ALIGNMENT);
  const size_t dimensions = state + ingot_round_up(context->model->state_bytes, CUDA_ALIGNMENT);
  const size_t staging = dimensions + ingot_round_up(sizeof cuda->uploaded, CUDA_ALIGNMENT);
  CUDA_TRY(cuMemAlloc_v2, &cuda->arena, staging + staging_bytes);
  CUDA_TRY(cuMemHostAlloc, (void**)&cuda->pinned, staging_bytes ? staging_bytes : 1, 0);
  if (context->model->bundle.checks_) {
    CUDA_TRY(cuMemHostAlloc, (void**)&cuda->status_word, sizeof *cuda->status_word,
             CUDA_HOST_MEMORY_MAPPED);
    *cuda->status_word = 0;
    CUDA_TRY(cuMemHostGetDevicePointer_v2, &cuda->status_address, cuda->status_word, 0);
  }
  cuda->state = cuda->arena + state;
  cuda->dimensions = cuda->arena + dimensions;
  cuda->staging = cuda->arena + staging;
  context->state_ = (uint8_t*)(uintptr_t)cuda->state;
  return cuda_upload(api, cuda->dimensions, NULL, sizeof cuda->uploaded, context->stream, error);
}

static ingot_status cuda_prepare(ingot_context* context, ingot_error* error) {
  const ingot_bundle* bundle = &context->model->bundle;
  const cuda_api* api = cuda_api_of(context->model);
  cuda_context* cuda = context->device_;
  if (!context->stream) {
    CUDA_TRY(cuStreamCreate, &context->stream, 0);
    cuda->owns_stream = 1;
  }
  size_t staging_bytes = 0;
  for (uint32_t entry = 0; entry < bundle->entry_count; ++entry) {
    if (!cuda_plan_bindings(bundle, entry, cuda->graphs + entry, &staging_bytes)) {
      return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
    }
  }
  ingot_status status = cuda_allocate_working_memory(context, staging_bytes, error);
  for (uint32_t entry = 0; !status && entry < bundle->entry_count; ++entry) {
    cuda_graph* graph = cuda->graphs + entry;
    for (uint32_t i = 0; i < graph->binding_count; ++i) {
      graph->bindings[i].address = cuda->staging + graph->bindings[i].staging;
    }
    status = ingot_cuda_build_graph(context, entry, graph, error);
  }
  return status;
}

static ingot_status cuda_create(ingot_context* context, const ingot_context_options* options,
                                ingot_error* error) {
  cuda_context* cuda = context->device_ = calloc(1, sizeof *cuda);
  if (cuda) cuda->graphs = calloc(context->model->bundle.entry_count, sizeof *cuda->graphs);
  if (!cuda || !cuda->graphs) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  context->stream = options->stream;
  return CUDA_WITHIN(context->model, cuda_prepare(context, error));
}

static void cuda_destroy(ingot_context* context) {
  const cuda_api* api = cuda_api_of(context->model);
  cuda_context* cuda = context->device_;
  if (!cuda) return;
  const int has_entered = !ingot_cuda_enter(context->model, NULL);
  if (context->stream) api->cuStreamSynchronize(context->stream);
  for (uint32_t entry = 0; cuda->graphs && entry < context->model->bundle.entry_count; ++entry) {
    ingot_cuda_destroy_graph(api, cuda->graphs + entry);
  }
  if (cuda->arena) api->cuMemFree_v2(cuda->arena);
  if (cuda->pinned) api->cuMemFreeHost(cuda->pinned);
  if (cuda->status_word) api->cuMemFreeHost(cuda->status_word);
  if (cuda->owns_stream) api->cuStreamDestroy_v2(context->stream);
  if (has_entered) ingot_cuda_leave(context->model, INGOT_OK);
  free(cuda->graphs);
  free(cuda);
}

/* ---- Running. ---- */

/* Points the graph at the call's tensors, and queues the copies of its host inputs. */
static ingot_status cuda_bind(const ingot_call* call, cuda_graph* graph, int* uses_host,
                              ingot_error* error) {
  const ingot_context* context = call->context;
  const cuda_api* api = cuda_api_of(context->model);
  const cuda_context* cuda = context->device_;
  cuda_binding* binding = graph->bindings;
  for (int role = INGOT_INPUT; role <= INGOT_OUTPUT; ++role) {
    for (uint32_t i = 0; i < call->counts[role]; ++i, ++binding) {
      const ingot_tensor* tensor = call->tensors[role] + i;
      const size_t bytes = ingot_call_bytes(call, (ingot_role)role, i);
      const int is_staged = tensor->memory == INGOT_HOST || !bytes;
      const cuda_address address =
          is_staged ? cuda->staging + binding->staging : (uintptr_t)tensor->data + tensor->offset;
      binding->has_moved |= address != binding->address;
      binding->address = address;
      if (!is_staged || !bytes) continue;
      *uses_host = 1;
      if (role == INGOT_INPUT) {
        uint8_t* pinned = cuda->pinned + binding->staging;
        memcpy(pinned, (const uint8_t*)tensor->data + tensor->offset, bytes);
        CUDA_TRY(cuMemcpyHtoDAsync_v2, address, pinned, bytes, context->stream);
      } else if (context->flags_ & INGOT_POISON) {
        CUDA_TRY(cuMemsetD8Async, address, 0xff, bytes, context->stream);
      }
    }
  }
  return ingot_cuda_rebind(context, graph, error);
}

static ingot_status cuda_collect(const ingot_call* call, const cuda_graph* graph,
                                 ingot_error* error) {
  const ingot_context* context = call->context;
  const cuda_api* api = cuda_api_of(context->model);
  const cuda_context* cuda = context->device_;
  const ingot_tensor* outputs = call->tensors[INGOT_OUTPUT];
  const cuda_binding* bindings = graph->bindings + graph->input_count;
  for (uint32_t i = 0; i < call->counts[INGOT_OUTPUT]; ++i) {
    const size_t bytes = ingot_call_bytes(call, INGOT_OUTPUT, i);
    if (outputs[i].memory != INGOT_HOST || !bytes) continue;
    CUDA_TRY(cuMemcpyDtoHAsync_v2, cuda->pinned + bindings[i].staging, bindings[i].address, bytes,
             context->stream);
  }
  CUDA_TRY(cuStreamSynchronize, context->stream);
  for (uint32_t i = 0; i < call->counts[INGOT_OUTPUT]; ++i) {
    const size_t bytes = ingot_call_bytes(call, INGOT_OUTPUT, i);
    if (outputs[i].memory != INGOT_HOST || !bytes) continue;
    memcpy((uint8_t*)outputs[i].data + outputs[i].offset, cuda->pinned + bindings[i].staging,
           bytes);
  }
  return context->profile_ ? ingot_cuda_add_times(context, graph, error) : INGOT_OK;
}

static ingot_status cuda_launch(const ingot_call* call, ingot_error* error) {
  const ingot_context* context = call->context;
  const cuda_api* api = cuda_api_of(context->model);
  cuda_context* cuda = context->device_;
  cuda_graph* graph = cuda->graphs + call->entry;
  /* A fill carries its value with it, so earlier runs that are still queued keep their own. */
  for (uint32_t i = 0; i < context->model->bundle.dimension_count; ++i) {
    if (cuda->uploaded[i] == context->dimensions_[i]) continue;
    CUDA_TRY(cuMemsetD32Async, cuda->dimensions + i * sizeof(int32_t),
             (unsigned)context->dimensions_[i], 1, context->stream);
    cuda->uploaded[i] = context->dimensions_[i];
  }
  if (context->flags_ & INGOT_POISON && cuda->arena_bytes) {
    CUDA_TRY(cuMemsetD8Async, cuda->arena, 0xff, cuda->arena_bytes, context->stream);
  }
  int uses_host = 0;
  ingot_status status = cuda_bind(call, graph, &uses_host, error);
  if (status) return status;
  if (graph->executable) {
    CUDA_TRY(cuGraphLaunch, graph->executable, context->stream);
  } else {
    status = ingot_cuda_launch_each(call, graph, error);
    if (status) return status;
  }
  if (!uses_host && !context->profile_) return INGOT_OK;
  return cuda_take_status_word(call->context, cuda_collect(call, graph, error));
}

static ingot_status cuda_run(const ingot_call* call, ingot_error* error) {
  return CUDA_WITHIN(call->context->model, cuda_launch(call, error));
}

/* ---- Models. ---- */

static ingot_status cuda_load_module(const ingot_model* model, const void* image, const char* doing,
                                     ingot_error* error) {
  cuda_model* cuda = model->device_;
  const cuda_api* api = &cuda->api;
  char log[300] = "";
  int keys[] = {CUDA_JIT_ERROR_LOG, CUDA_JIT_ERROR_LOG_BYTES};
  void* values[] = {log, (void*)(sizeof log - 1)};
  void* module = NULL;
  const int result = api->cuModuleLoadDataEx(&module, image, 2, keys, values);
  if (result == CUDA_UNSUPPORTED_PTX_VERSION && image == model->sections_[INGOT_SLOT_CODE]) {
    return ingot_cuda_refuse_ptx_version(model, error);
  }
  const ingot_status status = ingot_cuda_check(api, result, doing, error);
  if (status) {
    if (*log) ingot_explain(error, " %s", log);
    return status;
  }
  cuda->module = module;
  const ingot_format_kernel* kernel = ingot_kernels(model);
  for (uint32_t i = 0; i < model->variant_->kernels.count; ++i, ++kernel) {
    CUDA_TRY(cuModuleGetFunction, cuda->functions + i, cuda->module,
             ingot_string(&model->bundle, kernel->name));
    /* Kernels can run side by side only if they divide the on-chip memory alike. */
    if (kernel->flags & INGOT_KERNEL_OVERLAPS) {
      CUDA_TRY(cuFuncSetAttribute, cuda->functions[i], CUDA_SHARED_MEMORY_PERCENT, 100);
    }
    if (kernel->shared_bytes > 48 * 1024) {
      CUDA_TRY(cuFuncSetAttribute, cuda->functions[i], CUDA_MAX_DYNAMIC_SHARED_BYTES,
               (int)kernel->shared_bytes);
    }
  }
  return INGOT_OK;
}

/* Machine code runs within one major version of the architecture, from its own minor one on. */
static ingot_status cuda_load_cubin(const ingot_model* model, ingot_error* error) {
  cuda_model* cuda = model->device_;
  const ingot_bundle* bundle = &model->bundle;
  const uint32_t number = model->variant_->cubin;
  if (cuda->level / 10 != model->variant_->level / 10) {
    return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "%s is sm_%u", model->device, cuda->level);
  }
  if (number >= ((const ingot_format_header*)bundle->bytes_)->section_count) {
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "there is no such section");
  }
  const ingot_format_section* section = ingot_sections(bundle) + number;
  if (section->kind != INGOT_SECTION_CUBIN || section->compression > INGOT_COMPRESSION_ZSTD ||
      section->bytes < CUDA_ELF_HEADER_BYTES) {
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "its section is of another kind");
  }
  const void* image = bundle->bytes_ + section->offset;
  if (section->compression) {
    /* A driver that loads kernels lazily may read it for as long as the module lives. */
    image = cuda->cubin = malloc((size_t)section->bytes);
    if (!image) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
    const ingot_status status = ingot_decompress(bundle, section, cuda->cubin, error);
    if (status) return status;
  }
  return cuda_load_module(model, image, "loading it", error);
}

/* Whatever is wrong with a cubin, the PTX can still serve; `skipped` says why it had to. */
static ingot_status cuda_load_kernels(const ingot_model* model, ingot_error* error) {
  cuda_model* cuda = model->device_;
  if (!model->variant_->kernels.count) return INGOT_OK;
  const uint8_t* code = model->sections_[INGOT_SLOT_CODE];
  if (code[ingot_slot(&model->bundle, model->variant_, INGOT_SLOT_CODE)->bytes - 1]) {
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: the PTX has no end");
  }
  cuda->functions = (void**)calloc(model->variant_->kernels.count, sizeof *cuda->functions);
  if (!cuda->functions) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  if (model->variant_->cubin) {
    ingot_error reason;
    if (!cuda_load_cubin(model, &reason)) return INGOT_OK;
    ingot_explain(&model->host_->skipped, "\n  the cubin of %s: %s", model->target, reason.message);
    if (cuda->module) cuda->api.cuModuleUnload(cuda->module);
    cuda->module = NULL;
  }
  return cuda_load_module(model, code, "compiling PTX", error);
}

static ingot_status cuda_load_contents(const ingot_model* model, ingot_error* error) {
  cuda_model* cuda = model->device_;
  ingot_status status = cuda_load_kernels(model, error);
  for (uint32_t slot = INGOT_SLOT_CONSTANTS; !status && slot < model->variant_->sections.count;
       ++slot) {
    const size_t bytes = (size_t)ingot_slot(&model->bundle, model->variant_, slot)->bytes;
    status = cuda_reserve(&cuda->api, cuda->constants + slot, bytes, error);
    if (status) break;
    status =
        cuda_upload(&cuda->api, cuda->constants[slot], model->sections_[slot], bytes, NULL, error);
  }
  return status;
}

static void cuda_unload(ingot_model* model) {
  cuda_model* cuda = model->device_;
  if (model->native_context && !ingot_cuda_enter(model, NULL)) {
    for (int slot = 0; slot < INGOT_MAX_VARIANT_SECTIONS; ++slot) {
      if (cuda->constants[slot]) cuda->api.cuMemFree_v2(cuda->constants[slot]);
    }
    if (cuda->module) cuda->api.cuModuleUnload(cuda->module);
    ingot_cuda_leave(model, INGOT_OK);
  }
  if (cuda->holds_primary_context) cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->device);
  free((void*)cuda->functions);
  free(cuda->cubin);
  free(cuda);
}

static const ingot_driver cuda_driver = {cuda_create, cuda_destroy, cuda_unload,
                                         cuda_run,    cuda_wait,    cuda_allocate,
                                         cuda_free,   cuda_write,   cuda_read};

ingot_status ingot_cuda_load(ingot_model* model, const ingot_options* options, ingot_error* error) {
  cuda_model* cuda = model->device_ = calloc(1, sizeof *cuda);
  if (!cuda) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  model->driver_ = &cuda_driver;
  ingot_status status = ingot_cuda_find_device(model, options, error);
  if (!status) status = ingot_place_sections(model, error);
  return status ? status : CUDA_WITHIN(model, cuda_load_contents(model, error));
}

INGOT_END_FOREIGN_CALLS
