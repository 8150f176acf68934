#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/chat/jinja/value.h"

namespace ringtune::chat {

// The day that strftime_now gives.
inline constexpr std::string_view kTemplateDate = "26 July 2024";

// Bytes of a rendered text.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
};

inline std::string_view part_of(std::string_view text, Span span) {
  return text.substr(span.begin, span.size());
}

struct Rendering {
  std::string text;
  // The {% generation %} blocks. None when one ran inside a macro or a `set` block, where it has no place.
  std::vector<Span> marked;
  // For a dict's identity(), the most that one pass of a loop over it wrote. This finds a message's turn.
  std::unordered_map<const void*, Span> passes;
  bool used_date = false;
};

// A Jinja template, with the settings and additions of transformers. Safe to use from several threads.
class Template {
 public:
  // Both throw a Fault that starts with the line: "line 3: ...".
  explicit Template(std::string_view source);
  Rendering render(const Variables& variables) const;

 private:
  std::shared_ptr<const std::vector<Statement>> statements_;
};

}  // namespace ringtune::chat
