/* The decompression callback, apart so that only programs that want it need libzstd. */
#include <zstd.h>

#include "ingot.h"

int ingot_zstd_decompress(void* user, void* to, size_t to_bytes, const void* from,
                          size_t from_bytes) {
  (void)user;
  return ZSTD_decompress(to, to_bytes, from, from_bytes) == to_bytes;
}
