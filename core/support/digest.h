#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/support/files.h"

namespace ringtune {

// SHA-256, in hexadecimal.
class Sha256 {
 public:
  Sha256();
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  std::string finish();

 private:
  std::unique_ptr<void, void (*)(void*)> context_;  // OpenSSL's
};

std::string digest_of_text(std::string_view text);
std::string digest_of_file(const Path& path);

// Continues a CRC-32, which starts at 0. It is faster than SHA-256, and finds accidents but not tampering.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t so_far);

// Bytes as text, for HTTP.
std::string base64(std::string_view bytes);

// 128 bits that cannot be guessed.
std::string random_token();

}  // namespace ringtune
