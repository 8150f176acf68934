#include "core/support/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <utility>

#include "core/support/error.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

constexpr size_t kBlockBytes = 65536;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void remove_marks(std::string& line) {
  std::string_view unmarked = line;
  while (unmarked.starts_with(kByteOrderMark)) unmarked.remove_prefix(kByteOrderMark.size());
  line.erase(0, line.size() - unmarked.size());
}

class Iconv {
 public:
  Iconv(const std::string& from, const char* to) {
    // iconv would take the locale's for an empty name, and a suffix may tell it to skip bytes.
    if (from.empty() || from.find('/') != std::string::npos)
      reject("encoding is \"{}\", but must be a plain name, such as UTF-8 or cp1251.", from);
    handle_ = iconv_open(to, from.c_str());
    if (reinterpret_cast<intptr_t>(handle_) == -1)
      reject("encoding: there is no \"{}\". `iconv -l` lists the names, such as latin1 and UTF-16LE.", from);
  }
  ~Iconv() { iconv_close(handle_); }
  Iconv(const Iconv&) = delete;
  Iconv& operator=(const Iconv&) = delete;

  // Takes from `input` up to the first character that is invalid or incomplete. Empty input ends the text.
  std::string convert(std::string& input) const {
    std::string output(4 * input.size() + 16, '\0');
    char* from = input.empty() ? nullptr : input.data();
    char* to = output.data();
    size_t input_left = input.size();
    size_t output_left = output.size();
    iconv(handle_, &from, &input_left, &to, &output_left);
    input.erase(0, input.size() - input_left);
    output.resize(output.size() - output_left);
    return output;
  }

 private:
  iconv_t handle_ = nullptr;
};

}  // namespace

// Converts by way of UTF-16, since glibc would otherwise pass codes beyond Unicode's last.
class LineReader::Converter {
 public:
  explicit Converter(const std::string& encoding) : decoder_(encoding, "UTF-16LE") {}

  std::string convert(std::string& input) const {
    std::string units = decoder_.convert(input);
    return encoder_.convert(units);
  }

 private:
  Iconv decoder_;
  Iconv encoder_{"UTF-16LE", "UTF-8"};
};

LineReader::LineReader(const Path& path, int64_t max_line_bytes)
    : LineReader(EncodedFile{path}, max_line_bytes) {
  has_option_ = false;
}

LineReader::LineReader(const EncodedFile& file, int64_t max_line_bytes)
    : bytes_(file.path),
      max_line_bytes_(max_line_bytes),
      encoding_(file.encoding),
      converter_(std::make_unique<Converter>(encoding_)) {}

LineReader::~LineReader() = default;

void LineReader::reject_line(int64_t line, std::string_view cause) const {
  reject("{}:{}: {}. {}", path().string(), line, cause,
         has_option_
             ? "Set encoding to the one that the file was saved in, such as cp1252, cp1251 or UTF-16, "
               "or save it as UTF-8."
             : "Save the file as UTF-8.");
}

bool LineReader::refill() {
  for (block_.clear(); block_.empty();) {
    const size_t kept = unconverted_.size();
    unconverted_.resize(kBlockBytes);
    unconverted_.resize(kept + bytes_.read(std::span(unconverted_).subspan(kept)));
    const size_t offered = unconverted_.size();
    block_ = converter_->convert(unconverted_);
    if (!block_.empty() || unconverted_.size() < offered) continue;
    if (offered == 0) return false;
    reject_line(line_number_ + (is_inside_line_ ? 0 : 1),
                fmt::format("the line is not {}: it has the byte 0x{:02X}", encoding_,
                            static_cast<unsigned char>(unconverted_.front())));
  }
  unread_ = block_;
  return true;
}

bool LineReader::read(std::string& line, bool in_parts) {
  line.clear();
  while (!line.ends_with('\n') && (!unread_.empty() || refill())) {
    if (std::exchange(after_carriage_return_, false) && unread_.starts_with('\n')) unread_.remove_prefix(1);
    if (in_parts && line.size() >= kBlockBytes) {
      const bool splits_character = !unread_.empty() && static_cast<unsigned char>(unread_.front()) / 64 == 2;
      if (!splits_character) break;
    }
    // Past a part's size, only the rest of its last character is taken.
    const std::string_view ahead =
        unread_.substr(0, in_parts && line.size() >= kBlockBytes ? 1 : kBlockBytes);
    const auto* const end =
        std::ranges::find_if(ahead, [](char byte) { return byte == '\n' || byte == '\r'; });
    line.append(unread_.begin(), end);
    if (std::ssize(line) > max_line_bytes_) {
      reject("{}:{}: the line is longer than {}. Split it into several.", path().string(), line_number_ + 1,
             format_bytes(max_line_bytes_));
    }
    unread_ = {end, unread_.end()};
    if (end != ahead.end()) {
      after_carriage_return_ = unread_.front() == '\r';
      unread_.remove_prefix(1);
      line += '\n';
    }
  }
  if (line.empty()) return false;
  const bool starts_line = !std::exchange(is_inside_line_, !line.ends_with('\n'));
  if (starts_line) ++line_number_;
  if (line.find('\0') != std::string::npos)
    reject_line(line_number_, fmt::format("the line holds a zero byte, so it is not text in {}", encoding_));
  if (starts_line) remove_marks(line);
  return true;
}

std::string read_text_file(const Path& path) {
  LineReader reader(path, kGiB);
  std::string text;
  for (std::string line; reader.next(line);) text += line;
  return text;
}

}  // namespace ringtune
