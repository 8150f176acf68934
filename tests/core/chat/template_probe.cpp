// Reads lines of JSON, {"template": ..., "variables": {...}}, and answers each with a line:
// {"text": ..., "marked": [[begin, end], ...]} or {"fault": ...}.
#include <iostream>

#include "core/chat/jinja/json_value.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/template.h"

namespace ringtune::chat {
namespace {

Value answer(const std::string& line) {
  try {
    const Value request = parse_json(line);
    Variables variables;
    for (const auto& [name, value] : request.find("variables")->entries()) variables[name.string()] = value;
    const Rendering rendering = Template(request.find("template")->string()).render(variables);
    Items marked;
    for (const auto& [begin, end] : rendering.marked)
      marked.emplace_back(Items{static_cast<int64_t>(begin), static_cast<int64_t>(end)});
    return Entries{{"text", rendering.text}, {"marked", marked}};
  } catch (const Fault& fault) {
    return Entries{{"fault", fault.what()}};
  }
}

}  // namespace
}  // namespace ringtune::chat

int main() {
  using namespace ringtune::chat;
  for (std::string line; std::getline(std::cin, line);) {
    const Value result = answer(line);
    Budget budget(result.weight());
    std::cout << json_of(result, {}, budget) << '\n';
  }
}
