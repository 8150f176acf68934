#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Tokens = std::vector<int32_t>;
using Choices = std::vector<TokenChoice>;

struct GeneratedRow {
  Values logits;
  std::array<Tokens, ChooseTokens::kLists> lists{};
};

Values scores_of(const GeneratedRow& row, const ChooseTokens& op) {
  Values scores = row.logits;
  double total = 0;
  for (const double logit : scores) total += std::exp(logit);
  for (double& score : scores) score -= op.normalises ? std::log(total) : 0;
  for (const int32_t token : row.lists[ChooseTokens::kPenalised])
    scores[token] *= scores[token] < 0 ? op.repetition_penalty : 1 / op.repetition_penalty;
  if (!row.lists[ChooseTokens::kForced].empty()) std::ranges::fill(scores, -kInfinity);
  for (const int32_t token : row.lists[ChooseTokens::kForced]) scores[token] = 0;
  for (const int32_t token : row.lists[ChooseTokens::kForbidden]) scores[token] = -kInfinity;
  return scores;
}

Tokens best_first(const Values& scores) {
  Tokens order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t token) { return std::pair(-scores[token], token); });
  return order;
}

int32_t drawn_from(const Values& scores, const Sampling& sampling, uint64_t key) {
  Tokens order = best_first(scores);
  const double best = scores[order.front()];
  const double lowest = scores[order[sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(order)) - 1
                                                        : std::ssize(order) - 1]];
  std::erase_if(order, [&](int32_t token) { return scores[token] < lowest; });
  // Of equals, top_p keeps the higher token.
  std::ranges::sort(order, std::greater(), [&](int32_t token) { return std::pair(scores[token], token); });
  const auto weight = [&](int32_t token) { return std::exp((scores[token] - best) / sampling.temperature); };
  double missing = 0;
  for (const int32_t token : order) missing += sampling.top_p * weight(token);
  std::pair<double, int32_t> winner{-1, 0};
  for (const int32_t token : order) {
    if (weight(token) >= sampling.min_p)
      winner = std::max(winner, {speed_in_race(static_cast<float>(weight(token)), key, token), token});
    missing -= weight(token);
    if (missing <= 0) break;
  }
  return winner.second;
}

class ChooseTokensTest : public OpTest {
 protected:
  Choices run(ChooseTokens op, const std::vector<GeneratedRow>& rows,
              const std::vector<uint64_t>& keys = {}) const {
    Values logits;
    Tokens lists;
    Tokens offsets{0};
    for (const GeneratedRow& row : rows) {
      logits.insert(logits.end(), row.logits.begin(), row.logits.end());
      logits.push_back(NAN);  // between the rows
      for (const Tokens& list : row.lists) {
        lists.insert(lists.end(), list.begin(), list.end());
        offsets.push_back(static_cast<int32_t>(lists.size()));
      }
    }
    Operands operands;
    op.dtype = dtype;
    op.rows = std::ssize(rows);
    op.vocabulary = static_cast<int32_t>(rows.front().logits.size());
    op.logits_stride = op.vocabulary + 1;
    op.logits = operands.input(dtype, logits);
    op.scores = operands.output(DType::kFloat32, op.rows * op.vocabulary);
    op.lists = operands.input(lists);
    op.offsets = operands.input(offsets);
    op.keys = keys.empty() ? Array() : operands.input(keys);
    const Array output = operands.output<TokenChoice>(op.rows * op.count);
    op.choices = output;
    backend::run(op);
    Choices choices(op.rows * op.count);
    std::memcpy(choices.data(), output.bytes().data(), choices.size() * sizeof(TokenChoice));
    return choices;
  }

  void check_best(const ChooseTokens& op, const std::vector<GeneratedRow>& rows) const {
    const Choices found = run(op, rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Values scores = scores_of(rows[row], op);
      const Tokens order = best_first(scores);
      for (int32_t place = 0; place < op.count; ++place) {
        SCOPED_TRACE(testing::Message() << scores.size() << " tokens, row " << row << ", place " << place);
        const auto [score, token] = found[row * op.count + place];
        if (place >= std::ssize(order) || scores[order[place]] == -kInfinity) {
          EXPECT_EQ(score, -kInfinity);
          continue;
        }
        EXPECT_EQ(token, order[place]);
        EXPECT_NEAR(score, scores[order[place]], 1e-5);
      }
    }
  }

  // In quarters, so that many are equal, and no two are merely close.
  Values coarse_logits(int64_t count) const {
    Values logits = random_values(dtype, count, 2);
    for (double& logit : logits) logit = std::round(4 * logit) / 4;
    return logits;
  }
};
INSTANTIATE_TEST_SUITE_P(, ChooseTokensTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(ChooseTokensTest, TheBestComeFirstAndOfEqualsTheLowestToken) {
  for (const int vocabulary : {1, 3, 33, 700, 8300}) {
    for (const bool normalises : {false, true})
      check_best({.count = 5, .normalises = normalises},
                 {{coarse_logits(vocabulary)}, {coarse_logits(vocabulary)}});
  }
  check_best({.count = 3}, {{{-1, -0.0, 0.0, -0.0}}});
}

TEST_P(ChooseTokensTest, EachRowHasItsOwnLists) {
  const Values logits = coarse_logits(700);
  const Tokens order = best_first(logits);
  const Tokens many(order.begin(), order.begin() + 100);
  for (const bool normalises : {false, true}) {
    check_best({.count = 4, .normalises = normalises, .repetition_penalty = 1.37F},
               {{logits, {Tokens{order[0], order[2]}, {}, {order[1]}}},
                {logits},
                {logits, {many, {9, 600, 4}, {600}}},
                {logits, {Tokens{}, {}, many}},
                {logits, {Tokens{}, {5}, {5}}}});
  }
}

TEST_P(ChooseTokensTest, LogitsThatAreNotNumbersSpoilTheirOwnRowOnly) {
  for (const Values& bad : {Values{0, NAN, 2}, {0, kInfinity, 2}, Values(3, -kInfinity)}) {
    const Choices found = run({.count = 2}, {{bad, {Tokens{}, {}, {1}}}, {{1, -kInfinity, 3}}});
    EXPECT_TRUE(std::isnan(found[0].score) && std::isnan(found[1].score));
    EXPECT_EQ(std::pair(found[2].token, found[3].token), std::pair(2, 0));
  }
}

TEST_P(ChooseTokensTest, DrawsUnderEachFilter) {
  const std::vector<Sampling> settings{{1, 1, 0, 0},     {3, 1, 0, 7},   {2.5, 0.61, 0, 0},
                                       {4, 0.83, 0, 20}, {3, 1, 0.4, 0}, {0.01, 1, 0, 9000},
                                       {2, 0, 0, 0}};
  for (uint64_t key = 0; const Sampling& sampling : settings) {
    for (const int vocabulary : {2, 90, 600}) {
      const ChooseTokens op{.count = 1, .sampling = sampling};
      std::vector<GeneratedRow> rows;
      std::vector<uint64_t> keys;
      while (rows.size() < (vocabulary == 90 ? 6 : 1)) {
        rows.push_back({coarse_logits(vocabulary), {Tokens{}, {}, {1}}});
        keys.push_back(derive_key(1, key++));
      }
      const Choices found = run(op, rows, keys);
      for (size_t row = 0; row < rows.size(); ++row)
        EXPECT_EQ(found[row].token, drawn_from(scores_of(rows[row], op), sampling, keys[row]))
            << "key " << key;
    }
  }
}

TEST_P(ChooseTokensTest, AScoreThatThePenaltyMakesInfiniteIsTakenWithoutADraw) {
  const Choices found = run({.count = 1, .repetition_penalty = 1e-38F, .sampling = {1, 1, 0, 0}},
                            {{{9, 8, 7}, {Tokens{2}}}}, {5});
  EXPECT_EQ(found[0].token, 2);
}

}  // namespace
}  // namespace ringtune
