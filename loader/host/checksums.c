/* Checks large sections of weights on threads of their own, while the caller readies a device with
 * them. Weights are only data until a kernel runs, and no model is handed out before the verdict.
 */
#include <string.h>

#include "loader/host/host.h"

static void* check_unclaimed_sections(void* argument) {
  ingot_checker* checker = argument;
  const uint8_t* bytes = checker->bytes;
  const ingot_format_header* header = (const void*)bytes;
  const ingot_format_section* sections = (const void*)(header + 1);
  for (;;) {
    /* Section 0 is the manifest, and the padding that a checksum covers follows the one before. */
    const uint32_t i = __atomic_add_fetch(&checker->claimed, 1, __ATOMIC_RELAXED);
    if (i >= header->section_count) return NULL;
    if (!ingot_is_large_pool(sections + i)) continue;
    const size_t start = (size_t)(sections[i - 1].offset + sections[i - 1].stored_bytes);
    const size_t end = (size_t)(sections[i].offset + sections[i].stored_bytes);
    if (ingot_checksum(bytes + start, end - start) != sections[i].checksum) {
      __atomic_store_n(&checker->has_failed, 1, __ATOMIC_RELAXED);
    }
  }
}

ingot_status ingot_begin_checks(ingot_checker* checker, ingot_bundle* bundle, const void* bytes,
                                size_t size, const ingot_options* options, ingot_error* error) {
  ingot_options deferring = *options;
  deferring.flags |= INGOT_SKIP_LARGE_POOLS;
  memset(checker, 0, sizeof *checker);
  const ingot_status status = ingot_bundle_open(bundle, bytes, size, &deferring, error);
  if (status || options->flags & INGOT_SKIP_CHECKSUMS) return status;
  checker->bytes = bytes;
#ifndef INGOT_NO_THREADS
  uint32_t wanted = 0;
  for (uint32_t i = 0; i < ((const ingot_format_header*)bytes)->section_count; ++i) {
    wanted +=
        ingot_is_large_pool(ingot_sections(bundle) + i) && wanted < INGOT_MAX_VARIANT_SECTIONS;
  }
  const uint32_t processors = wanted ? ingot_available_processors() : 0;
  /* Whatever no thread takes is left for the caller, so one that cannot start is no failure. */
  while (checker->thread_count < wanted && checker->thread_count + 1 < processors &&
         ingot_start_thread(checker->threads + checker->thread_count, check_unclaimed_sections,
                            checker)) {
    ++checker->thread_count;
  }
#endif
  return INGOT_OK;
}

ingot_status ingot_finish_checks(ingot_checker* checker, ingot_error* error) {
  if (checker->bytes) check_unclaimed_sections(checker);
#ifndef INGOT_NO_THREADS
  while (checker->thread_count) ingot_join_thread(checker->threads + --checker->thread_count);
#endif
  if (!checker->has_failed) return INGOT_OK;
  return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: bad checksum");
}
