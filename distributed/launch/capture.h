#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ringtune {

struct Captured {
  int status;
  // Both texts are without their final line breaks.
  std::string output;
  std::string errors;
};

// Whether capture would find a program of this name.
bool is_on_path(const std::string& program);

// Runs a program to its end, with no shell in between.
Captured capture(std::vector<std::string> command, std::string_view input = "");

}  // namespace ringtune
