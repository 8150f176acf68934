#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/tensor_files/byte_reader.h"

// Reads a Python pickle into plain data. Where Python would import a name or call it, we only note that.
namespace ringtune {

struct PickleValue {
  // kOther stands for a float or an integer beyond 64 bits; kSequence for a tuple or a list.
  enum class Kind { kNone, kInteger, kOther, kText, kSequence, kDict, kGlobal, kCall, kPersistentId };

  Kind kind = Kind::kNone;
  int64_t integer = 0;  // booleans too
  std::string text{};   // a string, or the dotted name of a global or of what is called
  // A sequence's items, a call's arguments as one sequence, or a persistent id.
  std::vector<const PickleValue*> items{};
  // What was set in a dict or in a call's result.
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries{};
};

// Values may contain themselves, so whoever walks them must bound the depth.
class Pickle {
 public:
  // Takes one pickle of protocol 2 to 5. A global that `allows` does not know is refused by name.
  Pickle(ByteReader& bytes, const std::function<bool(std::string_view)>& allows);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  // All the values, even those that the root does not lead to.
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace ringtune
