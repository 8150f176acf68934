#pragma once

#include "core/generate/search.h"
#include "kernels/ops/ops.h"

namespace ringtune {

// One step of a search, from logits of [branches, vocabulary].
inline std::vector<Search::Branch> advance_on_cpu(Search& search, const GenerationSettings& settings,
                                                  std::span<const float> logits) {
  TokenRequest request;
  search.ask(request);
  ChooseTokens op = choosing_by(settings);
  op.rows = std::ssize(logits) / settings.vocabulary;
  std::vector<float> scores(logits.size());
  std::vector<TokenChoice> choices(op.rows * op.count);
  op.logits = logits.data();
  op.scores = scores.data();
  op.lists = request.lists.data();
  op.offsets = request.offsets.data();
  op.keys = request.keys.empty() ? nullptr : request.keys.data();
  op.choices = choices.data();
  op.logits_stride = settings.vocabulary;
  cpu::run(op);
  return search.advance(choices);
}

}  // namespace ringtune
