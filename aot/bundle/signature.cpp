#include "aot/bundle/signature.h"

#include <sodium.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "aot/io/outputs.h"
#include "ir/error.h"

namespace ingot {
namespace {

using namespace std::string_view_literals;

/// A kind of key file. For Ed25519, its DER form is a fixed prefix and then 32 bytes.
struct KeyForm {
  std::string_view label;
  std::string_view prefix;
  std::string_view command;
};

constexpr KeyForm private_form{"PRIVATE KEY",
                               "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"sv,
                               "openssl genpkey -algorithm ed25519 -out private.pem"};
constexpr KeyForm public_form{"PUBLIC KEY", "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"sv,
                              "openssl pkey -in private.pem -pubout -out public.pem"};

/// Bytes that are wiped when they go out of scope.
template <size_t size>
struct Secret : std::array<unsigned char, size> {
  ~Secret() { sodium_memzero(this->data(), size); }
};

Secret<32> read_key(const std::string& path, const KeyForm& form) {
  const FileBytes file = map_file(path);
  const std::string opening = fmt::format("-----BEGIN {}-----", form.label);
  std::string_view text = file.text();
  text.remove_prefix(std::min(text.find(opening), text.size()));
  text.remove_prefix(std::min(opening.size(), text.size()));
  text = text.substr(0, text.find('-'));

  Secret<48> der{};
  Secret<32> key{};
  size_t size = 0;
  if (text.empty() ||
      sodium_base642bin(der.data(), der.size(), text.data(), text.size(), " \t\r\n", &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL) != 0 ||
      size != form.prefix.size() + key.size() ||
      std::memcmp(der.data(), form.prefix.data(), form.prefix.size()) != 0) {
    fail("{}: not an unencrypted Ed25519 {} in PEM form\n  make one with `{}`", path, form.label,
         form.command);
  }
  std::memcpy(key.data(), &der[form.prefix.size()], key.size());
  return key;
}

/// The header and the section table, saying that a signature follows the content.
std::string signed_front(const BundleFile& bundle) {
  ingot_format_header header = bundle.header();
  header.signature_bytes = crypto_sign_ed25519_BYTES;
  std::string front(reinterpret_cast<const char*>(&header), sizeof header);
  front.append(reinterpret_cast<const char*>(bundle.sections().data()),
               bundle.sections().size_bytes());
  const size_t covered = offsetof(ingot_format_header, content_bytes);
  const uint32_t checksum = XXH32(&front[covered], front.size() - covered, 0);
  std::memcpy(&front[offsetof(ingot_format_header, checksum)], &checksum, sizeof checksum);
  return front;
}

}  // namespace

PublicKey read_public_key(const std::string& path) { return read_key(path, public_form); }

PublicKey sign_bundle(const BundleFile& bundle, const std::string& private_key_path,
                      const std::string& output) {
  check_outputs({{output, Output::bundle}}, {private_key_path});
  if (sodium_init() < 0) fail("libsodium does not start");
  PublicKey public_key;
  Secret<crypto_sign_ed25519_SECRETKEYBYTES> secret{};
  crypto_sign_ed25519_seed_keypair(public_key.data(), secret.data(),
                                   read_key(private_key_path, private_form).data());

  OutputFile file(output);
  file.append(signed_front(bundle));
  file.append(bundle.bytes().first(bundle.header().content_bytes).subspan(file.size()));
  const FileBytes content = file.map();
  std::array<unsigned char, crypto_sign_ed25519_BYTES> signature;
  crypto_sign_ed25519_detached(signature.data(), nullptr,
                               reinterpret_cast<const unsigned char*>(content.bytes.data()),
                               content.bytes.size(), secret.data());
  const uint32_t checksum = XXH32(signature.data(), signature.size(), 0);
  file.append(std::as_bytes(std::span(signature)));
  file.append(std::as_bytes(std::span(&checksum, 1)));
  file.commit();
  return public_key;
}

}  // namespace ingot
