#include "core/chat/speakers.h"

#include <algorithm>
#include <map>

#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/strings.h"
#include "core/support/words.h"

namespace ringtune::chat {
namespace {

// Each role with several speakers costs two more renderings of the chat.
constexpr size_t kMostSharedRoles = 16;

struct NamedMessage {
  size_t index;
  Value key;  // "name", in the row's letter case
  Value name;
};

std::map<std::string_view, std::vector<NamedMessage>> named_messages_by_role(const Items& messages) {
  std::map<std::string_view, std::vector<NamedMessage>> by_role;
  for (size_t index = 0; index < messages.size(); ++index) {
    const std::string_view role = role_of(messages[index]);
    for (const auto& [key, name] : messages[index].entries()) {
      if (role != "tool" && ascii_lower(key.string()) == "name" && !stripped(text_of(name)).empty())
        by_role[role].push_back({index, key, name});
    }
  }
  return by_role;
}

}  // namespace

void require_distinct_speakers(const ChatFormat& format, const Conversation& chat) {
  // As in "Ann: Hello" or "[Ann] Hello".
  const auto starts_with_name = [&](const NamedMessage& named) {
    const Answer answer(chat.messages[named.index]);
    return stripped(answer.text, Side::kLeft, " \n[(<*").starts_with(text_of(named.name));
  };
  size_t shared_roles = 0;
  for (const auto& [role, messages] : named_messages_by_role(chat.messages)) {
    const NamedMessage& first = messages.front();
    const auto other =
        std::ranges::find_if(messages, [&](const NamedMessage& named) { return named.name != first.name; });
    if (other == messages.end() || std::ranges::all_of(messages, starts_with_name)) continue;
    if (++shared_roles > kMostSharedRoles)
      fault("more than {} roles have several speakers. Split the chat", kMostSharedRoles);

    Conversation one_speaker = chat;
    for (const NamedMessage& named : messages)
      one_speaker.messages[named.index] = with_entry(chat.messages[named.index], named.key, first.name);
    if (format.render(one_speaker, false).text != format.render(chat, false).text) continue;
    fault(
        R"(it does not write a message's "name", so "{:.40}" in message {} and "{:.40}" in message {} would )"
        R"(be one {:.40}. Start each content with its speaker's name, or remove the names)",
        text_of(first.name), first.index + 1, text_of(other->name), other->index + 1, role);
  }
}

}  // namespace ringtune::chat
