#include "core/data/store/token_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

using Bytes = std::span<const std::byte>;

constexpr size_t kWord = sizeof(int64_t);
constexpr size_t kTrailerBytes = 2 * kWord;

size_t padded(size_t bytes) { return (bytes + kWord - 1) / kWord * kWord; }

// Every run reads the whole file, so this must run at the speed of memory. Each step is a bijection of the
// sum, so a change to one word always shows. The constant term keeps a file of zeros from passing.
uint64_t add_to_checksum(uint64_t sum, Bytes bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += kWord) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[offset], kWord);
    sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15U, 29) + 1;
  }
  return sum;
}

// Reads numbers and arrays. Past the end it yields zeros and empty arrays, and remembers that.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : rest_(bytes) {}

  size_t bytes_left() const { return rest_.size(); }
  bool overran() const { return overran_; }

  int64_t number() {
    const auto word = take<int64_t>(1);
    return word.empty() ? 0 : word.front();
  }

  template <class T>
  std::span<const T> array() {
    return take<T>(static_cast<size_t>(number()));
  }

  std::string_view text() {
    const auto characters = array<char>();
    return {characters.data(), characters.size()};
  }

  Note note() { return {number(), number(), std::string(text())}; }

  Row row() {
    Row row{.index = number(),
            .label = number(),
            .value = static_cast<float>(std::bit_cast<double>(number())),
            .prompt_tokens = number(),
            .carried = text(),
            .repeated_tokens = number(),
            .continues_previous = number() != 0};
    for (int64_t count = number(); count > 0 && !overran_; --count) {
      row.sequences.push_back({array<TokenId>(), array<uint8_t>()});
    }
    return row;
  }

  TokenFileSummary summary() {
    TokenFileSummary summary{.eos_id = static_cast<TokenId>(number()),
                             .rows_that_teach_eos = number(),
                             .chat_rows = number(),
                             .prompts = {static_cast<PromptStyle::Form>(number()), std::string(text())}};
    for (int64_t count = number(); count > 0 && !overran_; --count) summary.notes.push_back(note());
    for (int64_t count = number(); count > 0 && !overran_; --count)
      summary.labels.push_back({note(), number(), number()});
    return summary;
  }

 private:
  template <class T>
  std::span<const T> take(size_t count) {
    overran_ = overran_ || count > rest_.size() / sizeof(T);
    if (overran_) return {};
    const std::span elements(reinterpret_cast<const T*>(rest_.data()), count);
    rest_ = rest_.subspan(padded(elements.size_bytes()));
    return elements;
  }

  Bytes rest_;  // whole words
  bool overran_ = false;
};

struct Mapping {
  std::shared_ptr<const void> owner;
  Bytes bytes;
};

// Empty when there is no file to read.
Mapping map_file(const Path& path) {
  std::optional<File> file;
  try {
    file.emplace(path, O_RDONLY);
  } catch (const Error&) {
    return {};
  }
  const auto size = static_cast<size_t>(file->size());
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file->descriptor(), 0);
  if (address == MAP_FAILED) return {};
  return {std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); }),
          Bytes(static_cast<const std::byte*>(address), size)};
}

bool is_sound(const Sequence& sequence, int64_t embedding_rows) {
  const auto in_table = [&](TokenId id) { return id >= 0 && id < embedding_rows; };
  return !sequence.ids.empty() && sequence.ids.size() == sequence.trained.size() &&
         std::ranges::all_of(sequence.ids, in_table);
}

}  // namespace

void TokenFileWriter::put_number(int64_t number) {
  buffer_.append(reinterpret_cast<const char*>(&number), kWord);
}

template <class T>
void TokenFileWriter::put_array(std::span<const T> elements) {
  put_number(std::ssize(elements));
  buffer_.append(reinterpret_cast<const char*>(elements.data()), elements.size_bytes());
  buffer_.resize(padded(buffer_.size()));
}

void TokenFileWriter::flush() {
  checksum_ = add_to_checksum(checksum_, std::as_bytes(std::span(buffer_)));
  file_.write(buffer_);
  flushed_bytes_ += std::ssize(buffer_);
  buffer_.clear();
}

void TokenFileWriter::put_note(const Note& note) {
  put_number(note.file);
  put_number(note.line);
  put_array<char>(note.text);
}

void TokenFileWriter::add_row(const Row& row) {
  put_number(rows_++);
  put_number(row.label);
  put_number(std::bit_cast<int64_t>(static_cast<double>(row.value)));
  put_number(row.prompt_tokens);
  put_array<char>(row.carried);
  put_number(row.repeated_tokens);
  put_number(row.continues_previous ? 1 : 0);
  put_number(std::ssize(row.sequences));
  for (const Sequence& sequence : row.sequences) {
    put_array(sequence.ids);
    put_array(sequence.trained);
  }
  if (std::ssize(buffer_) >= kMiB) flush();
}

void TokenFileWriter::finish(const TokenFileSummary& summary) {
  const int64_t summary_start = flushed_bytes_ + std::ssize(buffer_);
  put_number(summary.eos_id);
  put_number(summary.rows_that_teach_eos);
  put_number(summary.chat_rows);
  put_number(static_cast<int64_t>(summary.prompts.form));
  put_array<char>(summary.prompts.system_prompt);
  put_number(std::ssize(summary.notes));
  for (const Note& note : summary.notes) put_note(note);
  put_number(std::ssize(summary.labels));
  for (const StoredLabel& label : summary.labels) {
    put_note(label.first_use);
    put_number(label.rows);
    put_number(label.number);
  }
  put_number(summary_start);
  flush();
  put_number(static_cast<int64_t>(checksum_));
  flush();
  file_.commit();
}

std::optional<TokenFile> TokenFile::open(const Path& path, int64_t embedding_rows) {
  const auto [owner, bytes] = map_file(path);
  if (bytes.size() < kTrailerBytes || bytes.size() % kWord != 0) return std::nullopt;
  const Bytes body = bytes.first(bytes.size() - kTrailerBytes);
  Cursor trailer(bytes.last(kTrailerBytes));
  const auto summary_start = static_cast<size_t>(trailer.number());
  const auto checksum = static_cast<uint64_t>(trailer.number());
  if (summary_start > body.size() || summary_start % kWord != 0 ||
      checksum != add_to_checksum(0, bytes.first(bytes.size() - kWord))) {
    return std::nullopt;
  }

  TokenFile file;
  Cursor cursor(body.subspan(summary_start));
  file.summary = cursor.summary();
  file.dataset.mapping_ = owner;
  file.dataset.rows_ = body.first(summary_start);
  if (cursor.overran() || !file.index_rows(embedding_rows)) return std::nullopt;
  return file;
}

bool TokenFile::index_rows(int64_t embedding_rows) {
  const auto fits_table = [&](const Sequence& sequence) { return is_sound(sequence, embedding_rows); };
  for (Cursor cursor(dataset.rows_); cursor.bytes_left() > 0;) {
    const size_t start = dataset.rows_.size() - cursor.bytes_left();
    const Row row = cursor.row();
    if (cursor.overran() || row.label < -1 || row.label >= std::ssize(summary.labels) ||
        !std::ranges::all_of(row.sequences, fits_table)) {
      return false;
    }
    dataset.append(start, row);
  }
  return true;
}

void Dataset::append(size_t start, const Row& row) {
  int64_t tokens = 0;
  for (const Sequence& sequence : row.sequences) tokens += std::ssize(sequence.ids);
  row_starts_.push_back(start);
  longest_row_ = std::max(longest_row_, tokens);
  total_tokens_ += tokens;
  if (!row.sequences.empty()) ++rows_by_length_[std::ssize(row.sequences.front().ids)];
}

Row Dataset::row(int64_t index) const { return Cursor(rows_.subspan(row_starts_.at(index))).row(); }

Dataset Dataset::subset(std::span<const int64_t> indices) const {
  Dataset part;
  part.mapping_ = mapping_;
  part.rows_ = rows_;
  for (const int64_t index : indices) part.append(row_starts_.at(index), row(index));
  return part;
}

}  // namespace ringtune
