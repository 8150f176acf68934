#pragma once

#include <optional>
#include <string>

// What a process knows of where it runs.
namespace ringtune {

// The variable's value; nothing when it is unset or empty.
std::optional<std::string> environment(const char* name);

// Replaces a leading ~, which no shell has seen when the path comes from a YAML file or follows an =.
std::string expand_home(const std::string& path);

std::string host_name();

}  // namespace ringtune
