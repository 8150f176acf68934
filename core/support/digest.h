#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/support/files.h"

// SHA-256, in hexadecimal.
namespace ringtune {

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

// Bytes as text, for HTTP.
std::string base64(std::string_view bytes);

// 128 bits that cannot be guessed.
std::string random_token();

}  // namespace ringtune
