/* Threads that share one context's runs with the calling thread. */
#ifndef INGOT_THREADS_H
#define INGOT_THREADS_H

#include "loader/backends/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_pool ingot_pool;
/* `threads` includes the caller. Worker w uses `scratch + w * scratch_bytes`. NULL on failure. */
ingot_pool* ingot_pool_create(uint32_t threads, uint8_t* scratch, size_t scratch_bytes);
void ingot_pool_destroy(ingot_pool* pool);
void ingot_pool_run(ingot_pool* pool, const ingot_call* call);

#ifdef __cplusplus
}
#endif

#endif
