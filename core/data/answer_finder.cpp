#include "core/data/answer_finder.h"

#include <algorithm>

#include "core/chat/jinja/strings.h"

namespace ringtune {
namespace {

using chat::Span;

// Lengthens the span to include `token`, if that comes next in the text.
void extend_over(std::string_view token, std::string_view text, Span& span) {
  const std::string_view rest = chat::stripped(text.substr(span.end), chat::Side::kLeft);
  if (rest.starts_with(token)) span.end = text.size() - rest.size() + token.size();
}

}  // namespace

Spans merged(Spans spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  Spans result;
  for (const Span& span : spans) {
    if (!result.empty() && span.begin <= result.back().end) {
      result.back().end = std::max(result.back().end, span.end);
    } else if (span.begin < span.end) {
      result.push_back(span);
    }
  }
  return result;
}

Spans without(const Spans& spans, const Spans& holes) {
  Spans result;
  for (auto [begin, end] : spans) {
    for (auto hole = std::ranges::upper_bound(holes, begin, {}, &Span::end);
         hole != holes.end() && hole->begin < end; ++hole) {
      if (begin < hole->begin) result.push_back({begin, hole->begin});
      begin = hole->end;
    }
    if (begin < end) result.push_back({begin, end});
  }
  return result;
}

AnswerFinder::AnswerFinder(const ChatRules& rules, const chat::Conversation& chat,
                           const chat::Rendering& whole)
    : rules_(rules), chat_(chat), whole_(whole), marks_(whole.marked) {
  for (size_t index = 0; index < chat.messages.size(); ++index) {
    if (chat::is_answer(chat.messages[index])) answers_.push_back(index);
  }
  std::ranges::sort(marks_, {}, &Span::begin);
}

Span AnswerFinder::with_end(Span span) const {
  const std::string_view text = chat::part_of(whole_.text, span);
  if (!chat::stripped(text).ends_with(rules_.end_of_turn)) extend_over(rules_.end_of_turn, whole_.text, span);
  return span;
}

Spans AnswerFinder::spans_of(size_t index) const {
  if (marks_.empty()) {
    Span span = with_end(rules_.format.answer(chat_, whole_, index));
    // Phi-3 closes the whole chat with EOS, after the last turn's own end.
    if (index + 1 == chat_.messages.size()) extend_over(rules_.eos, whole_.text, span);
    return {span};
  }
  if (marks_.size() == answers_.size())
    return {with_end(marks_[std::ranges::lower_bound(answers_, index) - answers_.begin()])};
  const Span turn = rules_.format.turn(chat_, whole_, index);
  Spans spans;
  for (auto mark = std::ranges::lower_bound(marks_, turn.begin, {}, &Span::begin);
       mark != marks_.end() && mark->begin < turn.end; ++mark)
    spans.push_back(with_end(*mark));
  return merged(std::move(spans));
}

Span AnswerFinder::extent_of(size_t index) const {
  const Spans spans = spans_of(index);
  return spans.empty() ? Span{} : Span{spans.front().begin, spans.back().end};
}

Spans AnswerFinder::other_marks() const {
  if (marks_.empty() || marks_.size() == answers_.size()) return {};
  Spans all;
  for (const Span& mark : marks_) all.push_back(with_end(mark));
  Spans own;
  for (const size_t index : answers_) own.push_back(extent_of(index));
  return without(merged(std::move(all)), merged(std::move(own)));
}

}  // namespace ringtune
