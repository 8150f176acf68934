#include "core/support/digest.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "core/support/activity.h"
#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

void check(int result) {
  if (result != 1) fail("OpenSSL cannot compute SHA-256. Check its installation and OPENSSL_CONF.");
}

EVP_MD_CTX* as_context(void* context) { return static_cast<EVP_MD_CTX*>(context); }

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), [](void* context) { EVP_MD_CTX_free(as_context(context)); }) {
  check(context_ ? EVP_DigestInit_ex(as_context(context_.get()), EVP_sha256(), nullptr) : 0);
}

void Sha256::add(std::span<const std::byte> bytes) {
  check(EVP_DigestUpdate(as_context(context_.get()), bytes.data(), bytes.size()));
  activity::note_progress();
}

std::string Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  check(EVP_DigestFinal_ex(as_context(context_.get()), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string digest_of_text(std::string_view text) {
  Sha256 hash;
  hash.add(text);
  return hash.finish();
}

uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t so_far) {
  activity::note_progress();
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string random_token() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1)
    fail("OpenSSL cannot draw random numbers. Check its installation and OPENSSL_CONF.");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string digest_of_file(const Path& path) {
  const File file(path, O_RDONLY);
  const int64_t size = file.size();
  Sha256 hash;
  std::vector<std::byte> block;
  for (int64_t offset = 0; offset < size; offset += kMiB) {
    block.resize(std::min(kMiB, size - offset));
    file.read_at(offset, block);
    hash.add(block);
  }
  return hash.finish();
}

}  // namespace ringtune
