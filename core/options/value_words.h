#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Values, as YAML 1.1 and transformers' argument parser spell them.
namespace ringtune {

std::optional<bool> parse_bool(const std::string& word);
std::optional<double> parse_real(const std::string& word);
std::optional<int64_t> parse_whole(const std::string& word);

}  // namespace ringtune
