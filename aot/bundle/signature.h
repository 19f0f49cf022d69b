// Ed25519 signatures, with keys in the PEM files that `openssl genpkey -algorithm ed25519` and
// `openssl pkey -pubout` write. A signature covers every byte before it, and is reproducible.
#pragma once

#include <array>
#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

using PublicKey = std::array<unsigned char, 32>;

PublicKey read_public_key(const std::string& path);

/// Writes a signed copy of a bundle, in place of any signature that it had. `output` may be the
/// bundle's own path. Returns the key that verifies it.
PublicKey sign_bundle(const BundleFile& bundle, const std::string& private_key_path,
                      const std::string& output);

}  // namespace ingot
