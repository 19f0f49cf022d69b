/* The steps by which a bundle becomes a model. Nothing here is public. */
#ifndef INGOT_HOST_H
#define INGOT_HOST_H

#include "loader/backends/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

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
