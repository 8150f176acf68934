#pragma once

#include <string>
#include <vector>

#include "core/support/files.h"

namespace ringtune {

struct BatchScript {
  std::vector<std::string> sbatch_flags;
  std::string setup;  // bash, and the only part that is run as it is written
  std::string output_dir;
  std::vector<std::string> train_flags;

  // A script that runs this program's train, and saves, requeues and resumes it.
  std::string text() const;
};

// The file's text. Rejects one that would not work inside a script.
std::string read_setup(const Path& path);

}  // namespace ringtune
