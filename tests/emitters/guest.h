/* A program under QEMU gets one message, which begins with this header, and sends all of it back.
 */
#pragma once

#include <stdint.h>

enum { guest_max_parts = 64, guest_capacity = 12 << 20 };

typedef struct guest_header {
  uint32_t numbers[3];
  uint32_t offsets[guest_max_parts]; /* of the parts that follow, each aligned to a page */
  uint32_t sizes[guest_max_parts];
} guest_header;

void guest_run(const guest_header* header, void* const* parts);
