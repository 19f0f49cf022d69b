/* Maps a bundle, and tries its variants from best to worst until one is ready. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "host.h"

uint64_t ingot_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void* ingot_map(size_t bytes) {
  void* memory =
      mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= (size_t)2 << 20) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void ingot_unmap(void* memory, size_t bytes) {
  if (memory) munmap(memory, bytes ? bytes : 1);
}

/* CPU code is always copied: it then runs from a file system mounted noexec, and cannot change
 * after it has been checked. */
ingot_status ingot_place_sections(ingot_model* model, ingot_error* error) {
  const ingot_bundle* bundle = &model->bundle;
  const int on_cpu = model->backend == INGOT_BACKEND_CPU;
  for (uint32_t slot = 0; slot < model->variant_->sections.count; ++slot) {
    const ingot_format_section* section = ingot_slot(bundle, model->variant_, slot);
    const size_t bytes = (size_t)section->bytes;
    const size_t alignment = on_cpu ? (size_t)1 << section->alignment_log2 : 1;
    const int is_executable = on_cpu && slot == INGOT_SLOT_CODE;
    const uint8_t* stored = bundle->bytes_ + section->offset;
    model->sections_[slot] = stored;
    if (!section->compression && !is_executable && (uintptr_t)stored % alignment == 0) continue;

    const size_t room = bytes + alignment;
    uint8_t* memory = ingot_map(room);
    if (!memory) return ingot_fail(error, INGOT_ERROR_MEMORY, "cannot allocate %z bytes", room);
    model->host_->copies[slot] = memory;
    model->host_->copy_bytes[slot] = room;
    uint8_t* copy = memory + (0 - (uintptr_t)memory) % alignment;
    model->sections_[slot] = copy;
    if (section->compression) {
      const ingot_status status = ingot_decompress(bundle, section, copy, error);
      if (status) return status;
    } else {
      memcpy(copy, stored, bytes);
    }
    if (mprotect(memory, room, is_executable ? PROT_READ | PROT_EXEC : PROT_READ)) {
      return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "cannot make memory executable: %s",
                        strerror(errno));
    }
    if (is_executable) __builtin___clear_cache((char*)copy, (char*)copy + bytes);
  }
  return INGOT_OK;
}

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

ingot_status ingot_load_memory(ingot_model* model, const void* bytes, size_t size,
                               const ingot_options* options, ingot_error* error) {
  const ingot_options defaults = {0};
  if (!options) options = &defaults;
  memset(model, 0, sizeof *model);
  if (options->native_context && options->backend != INGOT_BACKEND_CUDA &&
      options->backend != INGOT_BACKEND_OPENCL) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "native_context needs a GPU `backend`");
  }
  ingot_bundle bundle;
  ingot_status status = ingot_bundle_open(&bundle, bytes, size, options, error);
  if (status) return status;
  const uint32_t dimension = ingot_find_dimension(&bundle, INGOT_DEVICE_DIMENSION);
  if (dimension == INGOT_NOT_FOUND) return ingot_load_best(model, &bundle, options, error);
  status = ingot_shards_load(model, &bundle, dimension, options, error);
  if (status) ingot_unload(model);
  return status;
}

static ingot_status map_file(const char* path, void** bytes, size_t* size, ingot_error* error) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat facts;
  const char* problem = NULL;
  if (file < 0 || fstat(file, &facts)) {
    problem = strerror(errno);
  } else if (!S_ISREG(facts.st_mode)) {
    problem = "not a regular file";
  } else if (facts.st_size == 0) {
    problem = "the file is empty";
  } else {
    *size = (size_t)facts.st_size;
    *bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
    if (*bytes == MAP_FAILED) problem = strerror(errno);
  }
  if (file >= 0) close(file);
  if (problem) return ingot_fail(error, INGOT_ERROR_FILE, "%s: %s", path, problem);
  return INGOT_OK;
}

static void add_path(ingot_error* error, const char* path, const void* bytes, size_t size) {
  static const char pointer[] = "version https://git-lfs";
  const int is_pointer = size >= sizeof pointer && !memcmp(bytes, pointer, sizeof pointer - 1);
  if (!error) return;
  const ingot_error cause = *error;
  ingot_fail(error, cause.status, "%s: %s%s", path, cause.message,
             is_pointer ? ", but a Git LFS pointer; fetch it with `git lfs pull`" : "");
}

ingot_status ingot_load(ingot_model* model, const char* path, const ingot_options* options,
                        ingot_error* error) {
  void* bytes = NULL;
  size_t size = 0;
  memset(model, 0, sizeof *model);
  if (!path) return ingot_fail(error, INGOT_ERROR_ARGUMENT, "the path is null");
  ingot_status status = map_file(path, &bytes, &size, error);
  if (status) return status;
  status = ingot_load_memory(model, bytes, size, options, error);
  if (status) {
    add_path(error, path, bytes, size);
    ingot_unmap(bytes, size);
    return status;
  }
  model->host_->file = bytes;
  model->host_->file_bytes = size;
  return INGOT_OK;
}

void ingot_unload(ingot_model* model) {
  if (model->host_) {
    release_variant(model);
    ingot_unmap(model->host_->file, model->host_->file_bytes);
    free(model->host_);
  }
  memset(model, 0, sizeof *model);
}
