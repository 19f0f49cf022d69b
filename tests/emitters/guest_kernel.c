/* Calls one kernel. The parts are the code and the buffers, and the numbers are the entry, the
 * count of tiles and a counter. */
#include "guest.h"

typedef void (*kernel)(void* const*, const int32_t*, uint32_t, uint32_t, void*);

void guest_run(const guest_header* header, void* const* parts) {
#ifdef __thumb__
  const kernel entry = (kernel)((char*)parts[0] + header->numbers[0] + 1);
#else
  const kernel entry = (kernel)((char*)parts[0] + header->numbers[0]);
#endif
  entry(parts + 1, (const int32_t*)&header->numbers[2], 0, header->numbers[1], 0);
}
