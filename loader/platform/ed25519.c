/* The signature callback, apart so that only programs that want it need libsodium. */
#include <sodium.h>

#include "ingot.h"

int ingot_ed25519_verify(void* public_key, const void* content, size_t content_bytes,
                         const void* signature, size_t signature_bytes) {
  return public_key && signature_bytes == crypto_sign_ed25519_BYTES && sodium_init() >= 0 &&
         crypto_sign_ed25519_verify_detached(signature, content, content_bytes, public_key) == 0;
}
