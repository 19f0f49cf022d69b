/* The steps by which a bundle becomes a model. Nothing here is public. */
#ifndef INGOT_HOST_H
#define INGOT_HOST_H

#include "loader/backends/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_checker {
  const uint8_t* bytes; /* null if there is nothing to check */
  uint32_t claimed;     /* the last section that a thread has taken */
  uint32_t has_failed;
#ifndef INGOT_NO_THREADS
  uint32_t thread_count;
  ingot_thread threads[INGOT_MAX_VARIANT_SECTIONS];
#endif
} ingot_checker;

/* The two together do what ingot_bundle_open does, on all processors. Between them the bundle may
 * be used, but its weights may be corrupt. The second must follow if the first succeeds. */
ingot_status ingot_begin_checks(ingot_checker* checker, ingot_bundle* bundle, const void* bytes,
                                size_t size, const ingot_options* options, ingot_error* error);
ingot_status ingot_finish_checks(ingot_checker* checker, ingot_error* error);

/* Readies the best variant on one device. After a failure the model is zeroed. */
ingot_status ingot_load_best(ingot_model* model, const ingot_bundle* bundle,
                             const ingot_options* options, ingot_error* error);
/* Readies a zeroed model on each of the devices that `dimension` counts. After a failure the
 * caller unloads it. */
ingot_status ingot_shards_load(ingot_model* model, const ingot_bundle* bundle, uint32_t dimension,
                               const ingot_options* options, ingot_error* error);

#ifdef __cplusplus
}
#endif

#endif
