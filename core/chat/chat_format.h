#pragma once

#include <optional>

#include "core/chat/call_style.h"
#include "core/chat/jinja/template.h"

namespace ringtune::chat {

struct Conversation {
  Items messages;
  Variables variables;  // tools, and whatever else the row gives the template

  Conversation first(size_t count) const;
};

// A chat template, and where in its output the assistant speaks. Every failure is a Fault.
class ChatFormat {
 public:
  // `special_tokens` are bos_token, eos_token and the like.
  ChatFormat(std::string_view source, Variables special_tokens);

  // Returns the chat with its tool calls in the form that the template takes.
  Conversation adapted(Conversation chat) const;
  Rendering render(const Conversation& chat, bool add_generation_prompt) const;
  // What the model gets in order to answer. If the template has no generation prompt, its header serves.
  Rendering prompt(const Conversation& chat) const;
  // The span of `whole`, the rendering of `chat`, that the message at `index` produced.
  Span turn(const Conversation& chat, const Rendering& whole, size_t index) const;
  // The span of an assistant's turn, without the header that a generation prompt would already hold.
  Span answer(const Conversation& chat, const Rendering& whole, size_t index) const;
  // Throws a Fault if `text`, the rendering of `chat`, lacks a tool, a tool call, or a message of another
  // role than the assistant's.
  void require_context_in(std::string_view text, const Conversation& chat, bool add_generation_prompt) const;

  // What a generation prompt adds.
  const std::string& generation_prompt() const { return generation_prompt_; }
  // Whether `text` ends in something that stands before answers.
  bool ends_in_header(std::string_view text) const;
  // Whether its model writes reasoning between <think> and </think>.
  bool thinks_in_tags() const { return thinks_in_tags_; }

  // A rendered chat, and the place in it where the last answer's content ends.
  const std::string& sample() const { return sample_; }
  size_t end_of_sample_answer() const { return end_of_sample_answer_; }

 private:
  void learn_from_sample(const Items& opening);
  void require_tools(const Conversation& chat, bool add_generation_prompt) const;
  void learn_call_style(const Items& opening);
  std::optional<Span> turn_by_prefixes(const Conversation& chat, const Rendering& whole, size_t index) const;

  Template template_;
  Variables special_tokens_;
  bool thinks_in_tags_;
  CallStyle call_style_;  // the default when no style works
  std::string generation_prompt_;
  std::string missing_prompt_;        // the header, if the template has no generation prompt
  std::vector<std::string> headers_;  // what may stand before an answer, the longest first
  std::string sample_;
  size_t end_of_sample_answer_ = 0;
};

}  // namespace ringtune::chat
