#pragma once

#include <fmt/core.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/support/error.h"
#include "core/support/log.h"

// What the probes of this folder share.
namespace ringtune {

using Arguments = std::vector<std::string>;

// Prints a line for each file: "ok" if `read` accepts it, or else the exit status and the message.
inline void print_verdicts(std::span<const std::string> paths,
                           const std::function<void(const std::string&)>& read) {
  for (const std::string& path : paths) {
    try {
      read(path);
      fmt::print("ok\n");
    } catch (const Error& error) {
      std::string message = log::printable(error.what());
      std::erase(message, '\n');
      fmt::print("{} {}\n", static_cast<int>(error.status()), message);
    }
  }
}

// Reports an Error as ringtune does, and returns the exit status.
inline int run_probe(void (*run)(const Arguments&), const Arguments& arguments) {
  try {
    run(arguments);
    return 0;
  } catch (const Error& error) {
    log::error(error.what());
    return static_cast<int>(error.status());
  }
}

}  // namespace ringtune
