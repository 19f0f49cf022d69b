/* What platform.h declares, on POSIX. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "loader/platform/platform.h"

#ifndef _WIN32
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

uint64_t ingot_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void ingot_amend_cpu(ingot_cpu* cpu) {
  (void)cpu;
#if defined(__linux__) && !defined(__x86_64__)
  cpu->features[INGOT_HWCAP] = (uint32_t)getauxval(AT_HWCAP);
  cpu->features[INGOT_HWCAP2] = (uint32_t)getauxval(AT_HWCAP2);
#endif
}

/* ---- Memory. ---- */

void* ingot_allocate_aligned(size_t alignment, size_t bytes) {
  void* memory;
  return posix_memalign(&memory, alignment, bytes ? bytes : 1) ? NULL : memory;
}

void ingot_free_aligned(void* memory) { free(memory); }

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

ingot_status ingot_protect(void* memory, size_t bytes, int is_executable, ingot_error* error) {
  if (!mprotect(memory, bytes, is_executable ? PROT_READ | PROT_EXEC : PROT_READ)) return INGOT_OK;
  return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "cannot make memory executable: %s",
                    strerror(errno));
}

/* ---- Files. ---- */

ingot_status ingot_map_file(const char* path, void** bytes, size_t* size, ingot_error* error) {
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

void ingot_unmap_file(void* bytes, size_t size) { ingot_unmap(bytes, size); }

#ifndef INGOT_NO_OPENCL
void ingot_replace_file(const char* path, const void* contents, size_t size) {
  char* temporary;
  if (asprintf(&temporary, "%s.XXXXXX", path) < 0) return;
  const int file = mkostemp(temporary, O_CLOEXEC);
  if (file >= 0) {
    const int is_written = write(file, contents, size) == (ssize_t)size;
    if (close(file) || !is_written || rename(temporary, path)) unlink(temporary);
  }
  free(temporary);
}

void ingot_make_folder(const char* path) { mkdir(path, 0700); }
#endif

/* ---- Libraries. ---- */

#if !defined(INGOT_NO_CUDA) || !defined(INGOT_NO_OPENCL)
void* ingot_open_library(const char* name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

void* ingot_find_symbol(void* library, const char* name) { return dlsym(library, name); }
#endif

/* ---- Threads. ---- */

#ifndef INGOT_NO_THREADS
int ingot_start_thread(ingot_thread* thread, void* (*work)(void*), void* argument) {
  /* The application's signals are not for our threads, which inherit this mask. */
  sigset_t blocked, previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGILL);
  sigdelset(&blocked, SIGPROF);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  const int failure = pthread_create(thread, NULL, work, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return !failure;
}

void ingot_join_thread(ingot_thread* thread) { pthread_join(*thread, NULL); }

void ingot_yield(void) { sched_yield(); }

void ingot_monitor_create(ingot_monitor* monitor) {
  pthread_mutex_init(&monitor->lock, NULL);
  pthread_cond_init(&monitor->condition, NULL);
}

void ingot_monitor_destroy(ingot_monitor* monitor) {
  pthread_cond_destroy(&monitor->condition);
  pthread_mutex_destroy(&monitor->lock);
}

void ingot_monitor_lock(ingot_monitor* monitor) { pthread_mutex_lock(&monitor->lock); }

void ingot_monitor_unlock(ingot_monitor* monitor) { pthread_mutex_unlock(&monitor->lock); }

void ingot_monitor_wait(ingot_monitor* monitor) {
  pthread_cond_wait(&monitor->condition, &monitor->lock);
}

void ingot_monitor_wake_all(ingot_monitor* monitor) { pthread_cond_broadcast(&monitor->condition); }

uint32_t ingot_available_processors(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  if (count > 1) count = (long)ingot_within_cpu_quota("", (uint32_t)count);
#endif
  return count > 1 ? (uint32_t)count : 1;
}
#endif
#endif
