#include "core/data/store/split.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <queue>
#include <unordered_map>

#include "core/support/error.h"
#include "core/support/units.h"
#include "kernels/ops/random.h"

namespace ringtune {
namespace {

// Hashes a number by itself: with the largest index, derive_key adds nothing to the key before it mixes. The
// standard library's shuffles would differ between implementations.
uint64_t mixed(uint64_t bits) { return derive_key(bits, std::numeric_limits<uint64_t>::max()); }

// The row's first sequence as bytes, which point into the mapped file.
std::string_view text_of(const Row& row) {
  if (row.sequences.empty()) return {};
  const std::span<const TokenId> ids = row.sequences.front().ids;
  return {reinterpret_cast<const char*>(ids.data()), ids.size_bytes()};
}

// How a row relates to the others.
struct Kin {
  int64_t label = -1;
  int64_t original = 0;      // the first row with its text, or of its chat
  int64_t first_window = 0;  // of the overlapping windows that it is one of; otherwise itself
  int64_t start = 0;         // and `end`: its tokens among all, where repeated ones count once
  int64_t end = 0;
  bool is_disputed = false;  // a copy has another label, whose class may have no other row
};

std::vector<Kin> kin_of_rows(const Dataset& data, std::span<const int64_t> class_of_label, bool by_prompt) {
  std::vector<Kin> rows;
  std::unordered_map<std::string_view, int64_t> original_of_text;
  for (int64_t index = 0; index < data.size(); ++index) {
    Row row = data.row(index);
    if (row.label >= 0 && !class_of_label.empty()) row.label = class_of_label[row.label];
    // A prompt of one token is only the start of any text.
    const bool has_prompt = by_prompt && row.prompt_tokens > 1;
    const std::string_view text =
        text_of(row).substr(0, has_prompt ? row.prompt_tokens * sizeof(TokenId) : SIZE_MAX);
    const Kin before = rows.empty() ? Kin() : rows.back();
    const int64_t first_copy =
        original_of_text.try_emplace(text, row.continues_previous ? before.original : index).first->second;
    const int64_t original = row.continues_previous ? before.original : first_copy;
    const int64_t start = before.end - row.repeated_tokens;
    rows.push_back({row.label, original, row.repeated_tokens > 0 ? before.first_window : index, start,
                    start + static_cast<int64_t>(text.size() / sizeof(TokenId))});
    if (rows[original].label != row.label) rows[original].is_disputed = true;
  }
  return rows;
}

// The different rows of one class. The first `held_out` of them go to evaluation.
struct Stratum {
  std::vector<int64_t> rows;
  int64_t held_out = 0;
};

std::vector<Stratum> shuffled_strata(std::span<const Kin> kin, uint64_t seed) {
  std::map<int64_t, std::vector<int64_t>> rows_of_label;
  for (int64_t index = 0; index < std::ssize(kin); ++index) {
    if (kin[index].original == index && !kin[index].is_disputed)
      rows_of_label[kin[index].label].push_back(index);
  }
  // Overlapping windows draw the same random number, so that few of them lie on a border between the two
  // parts.
  const auto lot = [&, start = mixed(seed)](int64_t index) {
    return derive_key(start, static_cast<uint64_t>(kin[index].first_window));
  };
  std::vector<Stratum> strata;
  for (auto& [label, rows] : rows_of_label) {
    std::ranges::sort(rows, {}, [&](int64_t index) { return std::pair(lot(index), -index); });
    strata.push_back({std::move(rows)});
  }
  // The classes are shuffled, so that rounding does not always favour the same one.
  std::ranges::sort(strata, {}, [&](const Stratum& stratum) { return mixed(lot(stratum.rows.front())); });
  return strata;
}

// Each row goes to the class that is furthest below its share, and can spare one.
void apportion(std::vector<Stratum>& strata, double share, int64_t rows) {
  std::priority_queue<std::pair<double, size_t>> claims;
  const auto claim = [&](size_t index) {
    const int64_t size = std::ssize(strata[index].rows);
    const int64_t held_out = strata[index].held_out;
    if (held_out + 1 < size)
      claims.emplace(share * static_cast<double>(size) - static_cast<double>(held_out), index);
  };
  for (size_t index = 0; index < strata.size(); ++index) claim(index);
  for (; rows > 0 && !claims.empty(); --rows) {
    const size_t index = claims.top().second;
    claims.pop();
    ++strata[index].held_out;
    claim(index);
  }
}

enum class Side : uint8_t { kTrain, kEval, kNeither };

void leave_out_overlaps(std::span<const Kin> kin, std::vector<Side>& sides) {
  int64_t held_out_end = std::numeric_limits<int64_t>::min();
  for (size_t index = 0; index < kin.size(); ++index) {
    if (sides[index] == Side::kEval) {
      held_out_end = kin[index].end;
    } else if (kin[index].start < held_out_end) {
      sides[index] = Side::kNeither;
    }
  }
  int64_t held_out_start = std::numeric_limits<int64_t>::max();
  for (size_t index = kin.size(); index-- > 0;) {
    if (sides[index] == Side::kEval) {
      held_out_start = kin[index].start;
    } else if (kin[index].end > held_out_start) {
      sides[index] = Side::kNeither;
    }
  }
}

}  // namespace

Split hold_out(const Dataset& data, double share, uint64_t seed, std::span<const int64_t> class_of_label,
               bool by_prompt) {
  const std::vector<Kin> kin = kin_of_rows(data, class_of_label, by_prompt);
  std::vector<Stratum> strata = shuffled_strata(kin, seed);
  int64_t different = 0;
  for (const Stratum& stratum : strata) different += std::ssize(stratum.rows);
  constexpr double kRoundingSlack = 1e-6;  // 0.07 × 100 is a little above 7
  if (share >= 1) {
    if (share >= static_cast<double>(different))
      reject("eval_split is {}, and the data has only {} that differ. Lower it, or give a share below 1.",
             count_of(static_cast<int64_t>(share), "row"), different);
    share /= static_cast<double>(different);
  }
  const auto wanted =
      static_cast<int64_t>(std::ceil(share * static_cast<double>(different) - kRoundingSlack));
  apportion(strata, share, std::max<int64_t>(wanted, 1));

  std::vector sides(kin.size(), Side::kTrain);
  for (const auto& [rows, held_out] : strata) {
    for (const int64_t index : std::span(rows).first(held_out)) sides[index] = Side::kEval;
  }
  for (size_t index = 0; index < kin.size(); ++index) sides[index] = sides[kin[index].original];
  leave_out_overlaps(kin, sides);

  std::vector<int64_t> train;
  std::vector<int64_t> eval;
  for (int64_t index = 0; index < data.size(); ++index) {
    if (sides[index] != Side::kNeither) (sides[index] == Side::kEval ? eval : train).push_back(index);
  }
  if (eval.empty() || train.empty()) {
    const bool shares_text = train.empty() || different < data.size();
    const std::string_view cause = strata.size() > 1 ? ", since each is the only one of its class" : "";
    reject("eval_split cannot hold out any of {}{}. Add rows, or set eval_file instead.",
           count_of(data.size(), "row"), shares_text ? ", since they repeat one another's text" : cause);
  }
  return {data.subset(train), data.subset(eval), data.size() - std::ssize(train) - std::ssize(eval)};
}

int64_t count_shared_rows(const Dataset& train, const Dataset& eval) {
  std::unordered_map<std::string_view, int64_t> uncounted;
  for (int64_t index = 0; index < eval.size(); ++index) ++uncounted[text_of(eval.row(index))];
  int64_t shared = 0;
  for (int64_t index = 0; index < train.size(); ++index) {
    if (const auto rows = uncounted.extract(text_of(train.row(index)))) shared += rows.mapped();
  }
  return shared;
}

}  // namespace ringtune
