/* Tries a bundle's variants from best to worst until one is ready, and releases it. */
#include <stdlib.h>
#include <string.h>

#include "loader/host/host.h"

static void release_variant(ingot_model* model) {
  if (model->driver_) model->driver_->unload(model);
  model->driver_ = NULL;
  for (int slot = 0; slot < INGOT_MAX_VARIANT_SECTIONS; ++slot) {
    ingot_unmap(model->host_->copies[slot], model->host_->copy_bytes[slot]);
    model->host_->copies[slot] = NULL;
  }
}

typedef struct preference {
  ingot_backend backend;
  int on_gpu;
} preference;

static const preference preferences[] = {{INGOT_BACKEND_CUDA, 1},
                                         {INGOT_BACKEND_OPENCL, 1},
                                         {INGOT_BACKEND_CPU, 0},
                                         {INGOT_BACKEND_OPENCL, 0}};

static ingot_status load_variant(ingot_model* model, const ingot_options* options, int on_gpu,
                                 ingot_error* error) {
  (void)on_gpu;
  if (model->backend == INGOT_BACKEND_CPU) {
    /* Asking for a GPU by name or number must not end quietly on the CPU. */
    if (options->device && !ingot_device_matches(options->device, 0, "cpu")) {
      return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "not device '%s'", options->device);
    }
    return ingot_cpu_load(model, error);
  }
#ifndef INGOT_NO_CUDA
  if (model->backend == INGOT_BACKEND_CUDA) return ingot_cuda_load(model, options, error);
#endif
#ifndef INGOT_NO_OPENCL
  if (model->backend == INGOT_BACKEND_OPENCL) {
    return ingot_opencl_load(model, options, on_gpu, error);
  }
#endif
  return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "this loader was built without its back end");
}

static ingot_status explain_no_candidate(const ingot_bundle* bundle, const ingot_options* options,
                                         ingot_error* error) {
  static const char* const names[] = {"usable", "CPU", "CUDA", "OpenCL"};
  const ingot_format_variant* variants = INGOT_RECORDS(bundle, ingot_format_variant, VARIANTS);
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "the bundle has no %s variant",
             names[(uint32_t)options->backend % 4]);
  if (options->target) ingot_explain(error, " named '%s'", options->target);
  for (uint32_t i = 0; i < ingot_table(bundle, INGOT_TABLE_VARIANTS)->count; ++i) {
    ingot_explain(error, i ? ", %s" : "; it was compiled for %s",
                  ingot_string(bundle, variants[i].name));
  }
  return INGOT_ERROR_UNSUPPORTED;
}

static ingot_status try_variants(ingot_model* model, const ingot_bundle* bundle, ingot_host* host,
                                 const ingot_options* options, ingot_error* error) {
  ingot_status result = INGOT_OK;
  for (size_t i = 0; i < sizeof preferences / sizeof *preferences; ++i) {
    const preference* wanted = preferences + i;
    if (options->backend && options->backend != wanted->backend) continue;
    const ingot_format_variant* variant = NULL;
    while ((variant = ingot_next_variant(bundle, wanted->backend, variant))) {
      const char* target = ingot_string(bundle, variant->name);
      if (options->target && strcmp(options->target, target) != 0) continue;
      ingot_model_choose(model, bundle, variant);
      model->host_ = host;
      ingot_error reason;
      const ingot_status status = load_variant(model, options, wanted->on_gpu, &reason);
      if (status == INGOT_OK) {
        model->skipped = host->skipped.message + (host->skipped.message[0] == '\n');
        return INGOT_OK;
      }
      release_variant(model);
      if (result == INGOT_OK || result == INGOT_ERROR_UNSUPPORTED) result = status;
      /* OpenCL is tried twice, and a missing driver would be reported both times. */
      ingot_error line;
      ingot_fail(&line, status, "\n  %s: %s", target, reason.message);
      if (!strstr(host->skipped.message, line.message)) {
        ingot_explain(&host->skipped, "%s", line.message);
      }
    }
  }
  if (result == INGOT_OK) return explain_no_candidate(bundle, options, error);
  return ingot_fail(error, result, "no variant runs here:%s", host->skipped.message);
}

ingot_status ingot_load_best(ingot_model* model, const ingot_bundle* bundle,
                             const ingot_options* options, ingot_error* error) {
  ingot_host* host = calloc(1, sizeof *host);
  if (!host) return ingot_fail(error, INGOT_ERROR_MEMORY, "out of memory");
  const ingot_status status = try_variants(model, bundle, host, options, error);
  if (status) {
    free(host);
    memset(model, 0, sizeof *model);
  }
  return status;
}

void ingot_unload(ingot_model* model) {
  if (model->host_) {
    release_variant(model);
    ingot_unmap_file(model->host_->file, model->host_->file_bytes);
    free(model->host_);
  }
  memset(model, 0, sizeof *model);
}
