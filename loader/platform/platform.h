/* What the loader asks of the operating system: posix.c and windows.c each define all of it.
 * Nothing here is public. */
#ifndef INGOT_PLATFORM_H
#define INGOT_PLATFORM_H

#if !defined(_WIN32) && !defined(__unix__) && !defined(__APPLE__)
#error "Ingot's hosted loader needs POSIX or Windows; without either, define INGOT_CORE_ONLY"
#endif

#if !defined(INGOT_NO_THREADS) && !defined(_WIN32)
#include <pthread.h>
#endif

#include "loader/core/core.h"

#ifdef __cplusplus
extern "C" {
#endif

uint64_t ingot_nanoseconds(void);
/* Corrects what ingot_cpu_detect gave by what only the system knows. */
void ingot_amend_cpu(ingot_cpu* cpu);

/* ---- Memory. ---- */

/* NULL on failure. */
void* ingot_allocate_aligned(size_t alignment, size_t bytes);
void ingot_free_aligned(void* memory);
/* Zeroed, page-aligned memory, or NULL. */
void* ingot_map(size_t bytes);
void ingot_unmap(void* memory, size_t bytes);
/* Makes memory from ingot_map read-only, and executable if asked. */
ingot_status ingot_protect(void* memory, size_t bytes, int is_executable, ingot_error* error);

/* Whether the system leaves alone the 128 bytes below the stack pointer, as System V promises. */
#ifdef _WIN32
#define INGOT_KEEPS_RED_ZONE 0
#else
#define INGOT_KEEPS_RED_ZONE 1
#endif

/* ---- Files. On Windows, paths are UTF-8. ---- */

/* Maps a regular file read-only. */
ingot_status ingot_map_file(const char* path, void** bytes, size_t* size, ingot_error* error);
void ingot_unmap_file(void* bytes, size_t size);
/* By a rename, so that a reader sees one whole file or the other. A failure leaves the old one. */
void ingot_replace_file(const char* path, const void* contents, size_t size);
/* If it is missing and its parent is not. */
void ingot_make_folder(const char* path);

/* ---- Threads. ---- */

#ifndef INGOT_NO_THREADS
/* A monitor is a mutex with a condition variable. Neither it nor a thread may move. */
#ifdef _WIN32
typedef struct ingot_thread {
  void* handle;
  void* (*work)(void*);
  void* argument;
} ingot_thread;

typedef struct ingot_monitor {
  void* lock;      /* SRWLOCK */
  void* condition; /* CONDITION_VARIABLE */
} ingot_monitor;
#else
typedef pthread_t ingot_thread;

typedef struct ingot_monitor {
  pthread_mutex_t lock;
  pthread_cond_t condition;
} ingot_monitor;
#endif

/* Returns whether it has started. */
int ingot_start_thread(ingot_thread* thread, void* (*work)(void*), void* argument);
void ingot_join_thread(ingot_thread* thread);
void ingot_yield(void);

void ingot_monitor_create(ingot_monitor* monitor);
void ingot_monitor_destroy(ingot_monitor* monitor);
void ingot_monitor_lock(ingot_monitor* monitor);
void ingot_monitor_unlock(ingot_monitor* monitor);
void ingot_monitor_wait(ingot_monitor* monitor);
void ingot_monitor_wake_all(ingot_monitor* monitor);

uint32_t ingot_available_processors(void);
/* On Linux, as many of `processors` as the process's control groups pay for, rounded up. `root` is
 * the folder that holds /proc and /sys. */
uint32_t ingot_within_cpu_quota(const char* root, uint32_t processors);
#endif

/* ---- Drivers. ---- */

/* Each gives NULL if there is no such thing. */
void* ingot_open_library(const char* name);
void* ingot_find_symbol(void* library, const char* name);

/* A function to find in a driver library, and where in a table of pointers it goes. */
typedef struct ingot_import {
  const char* name;
  size_t offset;
} ingot_import;

typedef struct ingot_library {
  const char* names[5]; /* the first that exists is used; NULL ends the list */
  const char* least_version;
  /* Optional. A wrapper around the driver exports these two in place of the imports: one to call
   * first, and one that finds a function by its name. */
  const char* enabler;
  const char* finder;
} ingot_library;

extern const ingot_library ingot_cuda_library, ingot_opencl_library;

/* Opens the library, and fills in `table`. The first `required` imports must be there; the others
 * may be left NULL. */
ingot_status ingot_import_driver(const ingot_library* library, const ingot_import* imports,
                                 size_t count, size_t required, void* table, ingot_error* error);

#ifdef __cplusplus
}
#endif

#endif
