#include "core/support/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "core/support/error.h"

namespace ringtune {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  if (const std::optional<std::string> home = environment("HOME")) return *home + path.substr(1);
  const passwd* user = getpwuid(getuid());
  if (user == nullptr) reject("HOME is not set, so {} has no meaning. Set HOME.", path);
  return user->pw_dir + path.substr(1);
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

}  // namespace ringtune
