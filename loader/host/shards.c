/* A bundle that was compiled for several devices. This back end holds a model and a context of
 * another for each device, deals the rows of a call's inputs out to them, and collects the outputs.
 * Every device is started before any is waited for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader/host/host.h"

typedef struct shards_model {
  uint32_t count;
  uint32_t dimension; /* that holds the device's number */
  size_t rows;
  const char* axes;
  ingot_model parts[];
} shards_model;

typedef struct shard_context {
  ingot_context context;
  ingot_tensor* tensors; /* on the device; one for each record of the manifest's tensors */
} shard_context;

typedef struct shards_context {
  uint8_t* staging; /* for one share of one tensor */
  shard_context parts[];
} shards_context;

static const ingot_format_tensor* shards_records(const ingot_model* model) {
  return INGOT_RECORDS(&model->bundle, ingot_format_tensor, TENSORS);
}

static uint32_t shards_record_count(const ingot_model* model) {
  return ingot_table(&model->bundle, INGOT_TABLE_TENSORS)->count;
}

/* The first devices take one more row each, until none is spare. */
static size_t shards_first_row(const shards_model* shards, uint32_t device) {
  const size_t spare = shards->rows % shards->count;
  return shards->rows / shards->count * device + (device < spare ? device : spare);
}

/* ---- Contexts. ---- */

static ingot_status shards_create(ingot_context* context, const ingot_context_options* options,
                                  ingot_error* error) {
  const ingot_model* model = context->model;
  const shards_model* shards = model->device_;
  if (options->stream) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "several devices cannot share one stream");
  }
  shards_context* all = context->device_ =
      calloc(1, sizeof *all + shards->count * sizeof *all->parts);
  if (!all) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  size_t largest = 1;
  for (uint32_t device = 0; device < shards->count; ++device) {
    shard_context* part = all->parts + device;
    ingot_status status =
        ingot_context_create(&part->context, shards->parts + device, options, error);
    if (status) return status;
    part->tensors = calloc(shards_record_count(model) + (size_t)1, sizeof *part->tensors);
    if (!part->tensors) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
    for (uint32_t i = 0; i < shards_record_count(model); ++i) {
      ingot_tensor* tensor = part->tensors + i;
      tensor->memory = INGOT_DEVICE;
      tensor->bytes = (size_t)shards_records(model)[i].max_bytes;
      if (shards->axes[i] != '-')
        tensor->bytes = tensor->bytes / shards->rows * shards_first_row(shards, 1);
      if (tensor->bytes > largest) largest = tensor->bytes;
      status = ingot_device_allocate(&part->context, tensor->bytes, &tensor->data, error);
      if (status) return status;
    }
  }
  context->threads = all->parts->context.threads;
  context->known_ |= 1u << shards->dimension;
  all->staging = malloc(largest);
  return all->staging ? INGOT_OK : ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
}

static void shards_destroy(ingot_context* context) {
  const shards_model* shards = context->model->device_;
  shards_context* all = context->device_;
  if (!all) return;
  for (shard_context* part = all->parts; part < all->parts + shards->count; ++part) {
    ingot_wait(&part->context, NULL);
    for (uint32_t i = 0; part->tensors && i < shards_record_count(context->model); ++i) {
      ingot_device_free(&part->context, part->tensors[i].data);
    }
    ingot_context_destroy(&part->context);
    free(part->tensors);
  }
  free(all->staging);
  free(all);
}

/* ---- Running. ---- */

static size_t shards_first_record(const ingot_call* call, ingot_role role) {
  const ingot_format_entry* entry =
      INGOT_RECORDS(&call->context->model->bundle, ingot_format_entry, ENTRIES) + call->entry;
  return role == INGOT_INPUT ? entry->inputs.first : entry->outputs.first;
}

/* Copies one device's share of an input to it, or its share of an output from it. It calls the
 * driver itself, which leaves a failed check for shards_wait to find. */
static ingot_status shards_transfer(const ingot_call* call, uint32_t device, ingot_role role,
                                    uint32_t index, ingot_error* error) {
  const shards_model* shards = call->context->model->device_;
  shards_context* all = call->context->device_;
  shard_context* part = all->parts + device;
  const size_t record = shards_first_record(call, role) + index;
  ingot_tensor_info info;
  ingot_status status = ingot_current_tensor(call->context, call->entry, role, index, &info, error);
  if (status || !info.bytes) return status;

  /* The share is `pieces` runs of `piece_bytes`, which begin `stride` apart in the whole. */
  uint8_t* whole = (uint8_t*)call->tensors[role][index].data + call->tensors[role][index].offset;
  size_t pieces = 1, stride = info.bytes, piece_bytes = info.bytes;
  if (shards->axes[record] != '-') {
    for (int axis = 0; axis < shards->axes[record] - 'a'; ++axis)
      pieces *= (size_t)info.shape[axis];
    stride = pieces ? info.bytes / pieces : 0;
    const size_t first = shards_first_row(shards, device);
    whole += first * (stride / shards->rows);
    piece_bytes = (shards_first_row(shards, device + 1) - first) * (stride / shards->rows);
  } else if (role == INGOT_OUTPUT && device > 0) {
    return INGOT_OK;
  }
  void* memory = part->tensors[record].data;
  uint8_t* host = pieces > 1 ? all->staging : whole;
  const ingot_driver* driver = part->context.driver_;
  if (role == INGOT_OUTPUT)
    status = driver->read(&part->context, memory, host, pieces * piece_bytes, error);
  for (size_t i = 0; !status && pieces > 1 && i < pieces; ++i) {
    if (role == INGOT_INPUT) memcpy(host + i * piece_bytes, whole + i * stride, piece_bytes);
    if (role == INGOT_OUTPUT) memcpy(whole + i * stride, host + i * piece_bytes, piece_bytes);
  }
  if (role == INGOT_INPUT)
    status = driver->write(&part->context, memory, host, pieces * piece_bytes, error);
  return status;
}

static ingot_status shards_transfer_all(const ingot_call* call, uint32_t device, ingot_role role,
                                        ingot_error* error) {
  ingot_status status = INGOT_OK;
  for (uint32_t i = 0; !status && i < call->counts[role]; ++i) {
    status = shards_transfer(call, device, role, i, error);
  }
  return status;
}

/* The signatures are those of the whole tensors, so this goes past the checks of ingot_run. */
static ingot_status shards_start(const ingot_call* call, uint32_t device, ingot_error* error) {
  const shards_model* shards = call->context->model->device_;
  shard_context* part = ((shards_context*)call->context->device_)->parts + device;
  ingot_call own = *call;
  own.context = &part->context;
  own.context->known_ = call->context->known_;
  memcpy(own.context->dimensions_, call->context->dimensions_, sizeof own.context->dimensions_);
  own.context->dimensions_[shards->dimension] = (int32_t)device;
  own.tensors[INGOT_INPUT] = part->tensors + shards_first_record(call, INGOT_INPUT);
  own.tensors[INGOT_OUTPUT] = part->tensors + shards_first_record(call, INGOT_OUTPUT);
  const ingot_status status = shards_transfer_all(call, device, INGOT_INPUT, error);
  return status ? status : own.context->driver_->run(&own, error);
}

/* Of the checks that failed on any device, takes the first, as one device would. */
static ingot_status shards_wait(ingot_context* context, ingot_error* error) {
  const shards_model* shards = context->model->device_;
  shards_context* all = context->device_;
  ingot_status status = INGOT_OK;
  for (uint32_t i = 0; !status && i < shards->count; ++i) {
    ingot_context* part = &all->parts[i].context;
    status = part->driver_->wait(part, error);
    const uint32_t failed = part->failed_check_;
    if (failed && (!context->failed_check_ || failed < context->failed_check_)) {
      context->failed_check_ = failed;
    }
    part->failed_check_ = 0;
  }
  return status;
}

static ingot_status shards_need_host(ingot_error* error) {
  return ingot_fail(error, INGOT_ERROR_ARGUMENT,
                    "a model on several devices takes host memory only");
}

static ingot_status shards_run(const ingot_call* call, ingot_error* error) {
  const uint32_t count = ((const shards_model*)call->context->model->device_)->count;
  for (int role = INGOT_INPUT; role <= INGOT_OUTPUT; ++role) {
    for (uint32_t i = 0; i < call->counts[role]; ++i) {
      if (call->tensors[role][i].memory != INGOT_HOST) return shards_need_host(error);
    }
  }
  ingot_status status = INGOT_OK;
  for (uint32_t i = 0; !status && i < count; ++i) status = shards_start(call, i, error);
  for (uint32_t i = 0; !status && i < count; ++i)
    status = shards_transfer_all(call, i, INGOT_OUTPUT, error);
  return status ? status : shards_wait(call->context, error);
}

/* ---- Memory: none but the state, which is the same on every device. ---- */

static ingot_status shards_allocate(ingot_context* context, size_t bytes, void** memory,
                                    ingot_error* error) {
  (void)context, (void)bytes, (void)memory;
  return shards_need_host(error);
}

static void shards_free(ingot_context* context, void* memory) { (void)context, (void)memory; }

static ingot_status shards_write(ingot_context* context, void* memory, const void* from,
                                 size_t bytes, ingot_error* error) {
  const shards_model* shards = context->model->device_;
  shard_context* part = ((shards_context*)context->device_)->parts;
  ingot_status status = memory ? shards_need_host(error) : INGOT_OK;
  for (uint32_t i = 0; !status && i < shards->count; ++i, ++part) {
    status = part->context.driver_->write(&part->context, part->context.state_, from, bytes, error);
  }
  return status ? status : shards_wait(context, error);
}

static ingot_status shards_read(ingot_context* context, void* memory, void* to, size_t bytes,
                                ingot_error* error) {
  ingot_context* first = &((shards_context*)context->device_)->parts->context;
  return memory ? shards_need_host(error)
                : ingot_device_read(first, first->state_, to, bytes, error);
}

/* ---- Models. ---- */

static void shards_unload(ingot_model* model) {
  shards_model* shards = model->device_;
  for (uint32_t i = 0; i < shards->count; ++i) ingot_unload(shards->parts + i);
  free(shards);
}

static const ingot_driver shards_driver = {shards_create, shards_destroy, shards_unload,
                                           shards_run,    shards_wait,    shards_allocate,
                                           shards_free,   shards_write,   shards_read};

static const char* shards_note(const ingot_bundle* bundle, const char* name) {
  ingot_metadata_info info;
  return ingot_describe_metadata(bundle, ingot_find_metadata(bundle, name), &info) ? ""
                                                                                   : info.value;
}

static int shards_are_valid(const ingot_model* model, const shards_model* shards) {
  if (shards->rows < shards->count || strlen(shards->axes) != shards_record_count(model)) return 0;
  for (uint32_t i = 0; shards->axes[i]; ++i) {
    const uint32_t axis = (uint32_t)(shards->axes[i] - 'a');
    if (shards->axes[i] != '-' && axis >= shards_records(model)[i].extents.count) return 0;
  }
  return 1;
}

/* Device k is item k of the caller's list, or else number k. All run the variant of the first. */
static ingot_status shards_load_parts(ingot_model* model, ingot_options options,
                                      ingot_error* error) {
  shards_model* shards = model->device_;
  const char* list = options.device && *options.device ? options.device : NULL;
  uint32_t listed = 1;
  for (const char* letter = list; letter && *letter; ++letter) listed += *letter == ',';
  if (list && listed != shards->count) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT,
                      "the bundle is for %u devices, but '%s' names %u", shards->count, list,
                      listed);
  }
  for (uint32_t i = 0; i < shards->count; ++i) {
    char name[sizeof model->host_->device];
    if (list) {
      const size_t length = strcspn(list, ",");
      (void)snprintf(name, sizeof name, "%.*s", (int)length, list);
      list += length + 1;
    } else {
      (void)snprintf(name, sizeof name, "%u",
                     options.backend == INGOT_BACKEND_CPU ? 0 : (unsigned)i);
    }
    options.device = name;
    ingot_error cause;
    const ingot_status status =
        ingot_load_best(shards->parts + i, &model->bundle, &options, &cause);
    if (status)
      return ingot_fail(error, status, "device %u of %u: %s", i + 1, shards->count, cause.message);
    options.backend = shards->parts->backend;
    options.target = shards->parts->target;
    char* names = model->host_->device;
    const size_t used = strlen(names);
    (void)snprintf(names + used, sizeof name - used, i ? ", %s" : "%s", shards->parts[i].device);
  }
  return INGOT_OK;
}

ingot_status ingot_shards_load(ingot_model* model, const ingot_bundle* bundle, uint32_t dimension,
                               const ingot_options* options, ingot_error* error) {
  const uint32_t count =
      (uint32_t)INGOT_RECORDS(bundle, ingot_format_dimension, DIMENSIONS)[dimension].max + 1;
  if (count - 1 >= INGOT_MAX_DEVICES)
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: bad shards");
  ingot_host* host = model->host_ = calloc(1, sizeof *host);
  shards_model* shards = model->device_ =
      host ? calloc(1, sizeof *shards + count * sizeof *shards->parts) : NULL;
  if (!shards) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  model->driver_ = &shards_driver;
  model->bundle = *bundle;
  shards->count = count;
  shards->dimension = dimension;
  shards->rows = strtoul(shards_note(bundle, INGOT_SHARD_ROWS), NULL, 10);
  shards->axes = shards_note(bundle, INGOT_SHARD_AXES);
  if (!shards_are_valid(model, shards))
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: bad shards");
  const ingot_status status = shards_load_parts(model, *options, error);
  if (status) return status;
  ingot_model_choose(model, bundle, shards->parts->variant_);
  model->device = host->device;
  model->skipped = shards->parts->skipped;
  model->sections_[INGOT_SLOT_STATE] = shards->parts->sections_[INGOT_SLOT_STATE];
  model->driver_ = &shards_driver;
  model->device_ = shards;
  model->host_ = host;
  return INGOT_OK;
}
