#include "core/data/store/packing.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/data/store/token_cache.h"
#include "core/support/digest.h"

namespace ringtune {
namespace {

// TRL packs each so many rows by themselves, and the number of steps depends on that.
constexpr int64_t kRowsAtOnce = 1000;

struct Sized {
  int64_t tokens;
  int64_t row;
};

void add_packs(std::vector<Sized> rows, int64_t length, Packs& packs) {
  std::ranges::sort(rows, {}, [](const Sized& one) { return std::pair(-one.tokens, one.row); });
  // Among packs with equal room, a multimap keeps the one that reached it first in front.
  std::multimap<int64_t, size_t> by_room;
  for (const auto& [tokens, row] : rows) {
    auto best = by_room.lower_bound(tokens);
    if (best == by_room.end()) {
      best = by_room.emplace(length, packs.size());
      packs.emplace_back();
    }
    const auto [room, pack] = *best;
    by_room.erase(best);
    by_room.emplace(room - tokens, pack);
    packs[pack].push_back(row);
  }
}

// Writes a text as rows of `length` tokens, and a shorter last one.
void write_pieces(const Sequence& text, int64_t length, TokenFileWriter& writer) {
  for (int64_t first = 0; first < std::ssize(text.ids); first += length) {
    const int64_t count = std::min(length, std::ssize(text.ids) - first);
    std::vector trained(text.trained.begin() + first, text.trained.begin() + first + count);
    trained.front() = 0;  // nothing precedes it
    writer.add_row(
        {.sequences = {{text.ids.subspan(first, count), trained}}, .continues_previous = first > 0});
  }
}

Dataset rewritten(const std::string& facts, const TokenFileBuilder& write_rows) {
  const auto build = [&](TokenFileWriter& writer) {
    write_rows(writer);
    writer.finish({});
  };
  return cached_token_file(digest_of_text(facts), INT32_MAX, build).dataset;
}

}  // namespace

Packs best_fit_packs(const Dataset& rows, int64_t length) {
  Packs packs;
  std::vector<Sized> waiting;
  for (int64_t index = 0, texts = 0; index < rows.size(); ++index) {
    const Row row = rows.row(index);
    if (!row.continues_previous && texts++ % kRowsAtOnce == 0)
      add_packs(std::exchange(waiting, {}), length, packs);
    waiting.push_back({std::ssize(row.sequences.front().ids), index});
  }
  add_packs(std::move(waiting), length, packs);
  return packs;
}

Dataset split_rows(const Dataset& rows, int64_t length, const std::string& key) {
  return rewritten(fmt::format("split {} {}", length, key), [&](TokenFileWriter& writer) {
    for (int64_t index = 0; index < rows.size(); ++index)
      write_pieces(rows.row(index).sequences.front(), length, writer);
  });
}

Dataset wrap_rows(const Dataset& rows, int64_t length, const std::string& key) {
  return rewritten(fmt::format("wrap {} {}", length, key), [&](TokenFileWriter& writer) {
    for (int64_t first = 0; first < rows.size(); first += kRowsAtOnce) {
      std::vector<TokenId> ids;
      std::vector<uint8_t> trained;
      for (int64_t index = first; index < std::min(first + kRowsAtOnce, rows.size()); ++index) {
        const Sequence text = rows.row(index).sequences.front();
        ids.insert(ids.end(), text.ids.begin(), text.ids.end());
        trained.insert(trained.end(), text.trained.begin(), text.trained.end());
      }
      write_pieces({ids, trained}, length, writer);
    }
  });
}

}  // namespace ringtune
