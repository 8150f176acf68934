#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/support/byte_stream.h"

namespace ringtune {

// A file in an encoding that the user can name, with the option encoding.
struct EncodedFile {
  Path path;
  std::string encoding = "UTF-8";  // by iconv's name
};

// The lines of a text file as valid UTF-8. It may be gzipped. Byte order marks are removed, also where files
// were joined. Bytes that are not of its encoding are rejected by line.
class LineReader {
 public:
  // This constructor is for files that must be UTF-8.
  LineReader(const Path& path, int64_t max_line_bytes);
  LineReader(const EncodedFile& file, int64_t max_line_bytes);
  ~LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  // False at the end. LF, CRLF and CR all arrive as a final '\n', which only the last line may lack.
  bool next(std::string& line) { return read(line, false); }
  // Like next(), but a line of more than 64 KiB arrives in parts of whole characters, and may have any
  // length.
  bool next_part(std::string& part) { return read(part, true); }

  const Path& path() const { return bytes_.path(); }
  int64_t line_number() const { return line_number_; }
  int64_t bytes_read() const { return bytes_.bytes_read(); }

 private:
  class Converter;

  bool read(std::string& line, bool in_parts);
  bool refill();
  [[noreturn]] void reject_line(int64_t line, std::string_view cause) const;

  ByteStream bytes_;
  int64_t max_line_bytes_;
  std::string encoding_;
  bool has_option_ = true;
  std::unique_ptr<Converter> converter_;
  std::string unconverted_;
  std::string block_;
  std::string_view unread_;  // the end of block_
  bool is_inside_line_ = false;
  bool after_carriage_return_ = false;
  int64_t line_number_ = 0;
};

// A small text file in UTF-8, without a byte order mark and with LF line ends.
std::string read_text_file(const Path& path);

}  // namespace ringtune
