#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/options/faults.h"
#include "core/support/files.h"
#include "core/support/words.h"

// What the user wrote, as flags or in a YAML file, before any of it is interpreted.
namespace ringtune {

struct Setting {
  enum class Form {
    kWords,
    kBare,  // a flag that stands alone
    kNull,  // null, None, or a YAML key with no value
    kMapping,
    kList,  // of anything but words
  };

  std::string name;   // with underscores
  std::string place;  // "--max-steps", or "run.yaml:3: max_steps"
  Form form = Form::kWords;
  Words words;
  int line = kAfterFile;
  std::string key;                // as written in a file
  std::vector<Setting> children;  // of a mapping or a list

  bool is_flag() const { return line == kAfterFile; }
  // Whether the value is null, "", [] or {}.
  bool is_empty() const;
};

// The settings of the file, of the flags or of both, by each option's current name.
using SettingMap = std::map<std::string, Setting, std::less<>>;

std::vector<Setting> read_flags(std::span<const std::string> arguments, Faults& faults);
std::vector<Setting> read_yaml(const Path& path, Faults& faults);

// The entries of a mapping, which may be written as JSON in a string, as flags must.
std::vector<Setting> mapping_of(const Setting& setting);

[[noreturn]] void reject_contradiction(const Setting& first, const Setting& second);

}  // namespace ringtune
