#include "core/chat/jinja/template.h"

#include "core/chat/jinja/interpreter.h"

namespace ringtune::chat {
namespace {

constexpr size_t kMaxSourceBytes = 1'048'576;

}  // namespace

Template::Template(std::string_view source) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) fault("it is longer than {} bytes", kMaxSourceBytes);
    statements_ = std::make_shared<const Block>(parse_template(source, line));
  } catch (const Fault& cause) {
    fault("line {}: {}", line, cause.what());
  }
}

Rendering Template::render(const Variables& variables) const {
  int line = 1;
  try {
    return Interpreter(variables, line).run(*statements_);
  } catch (const Fault& cause) {
    fault("line {}: {}", line, cause.what());
  }
}

}  // namespace ringtune::chat
