#pragma once

#include <vector>

#include "core/data/chat_texts.h"

namespace ringtune {

using Spans = std::vector<chat::Span>;

// Sorts the spans and joins those that overlap.
Spans merged(Spans spans);
// Cuts `holes` out of `spans`. Both must be sorted and free of overlaps.
Spans without(const Spans& spans, const Spans& holes);

// Finds the answers in one rendering of a chat, each with the token that ends it. Throws chat::Fault.
class AnswerFinder {
 public:
  AnswerFinder(const ChatRules& rules, const chat::Conversation& chat, const chat::Rendering& whole);

  // What is trained of the message at `index`. Markers may give several spans, or none.
  Spans spans_of(size_t index) const;
  // One span that covers all of the message's spans.
  chat::Span extent_of(size_t index) const;
  // The spans that {% generation %} markers put outside all answers.
  Spans other_marks() const;

 private:
  chat::Span with_end(chat::Span span) const;

  const ChatRules& rules_;
  const chat::Conversation& chat_;
  const chat::Rendering& whole_;
  std::vector<size_t> answers_;  // their indices among the messages
  Spans marks_;
};

}  // namespace ringtune
