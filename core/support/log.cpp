#include "core/support/log.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/support/backlog.h"
#include "core/support/clock.h"
#include "core/support/environment.h"
#include "core/support/units.h"
#include "core/support/warnings.h"

namespace ringtune::log {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kYellow = "1;33";

std::mutex output_mutex;
Backlog backlog(STDERR_FILENO);
std::atomic last_output = std::chrono::steady_clock::now();
bool is_quiet = false;
bool status_is_showing = false;

// Read at the start, because the watchdog's thread may log while MPI_Init is changing the environment.
const bool terminal_is_dumb = environment("TERM") == "dumb";
const bool colour_is_unwanted = environment("NO_COLOR").has_value();

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && !terminal_is_dumb; }

bool on_terminal() { return is_terminal(STDERR_FILENO); }

size_t columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

// A status line that wraps cannot be redrawn. No letter takes more columns than bytes.
std::string fit_to_terminal(std::string line) {
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  size_t end = std::min(line.size(), columns() - 1);
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xC0U) == 0x80U) --end;
  return line.substr(0, end);
}

std::string coloured(std::string_view word, std::string_view colour) {
  return takes_colour(STDERR_FILENO) ? fmt::format("\x1b[{}m{}\x1b[0m", colour, word) : std::string(word);
}

void write(const std::string& text, bool is_status) {
  const std::scoped_lock lock(output_mutex);
  last_output = std::chrono::steady_clock::now();
  backlog.add(fmt::format("{}{}", status_is_showing ? kEraseLine : "", text));
  status_is_showing = is_status;
}

void write_line(std::string_view prefix, std::string_view message) {
  write(fmt::format("{}{}\n", prefix, printable(message)), /*is_status=*/false);
}

}  // namespace

void set_quiet(bool quiet) { is_quiet = quiet; }

void note(std::string_view message) {
  if (!is_quiet) write_line("", message);
}

void warn(std::string_view message) {
  if (!is_quiet) warn_on_any_rank(message);
}

void warn_on_any_rank(std::string_view message) {
  remember_warning(std::string(message));
  write_line(coloured("warning: ", kYellow), message);
}

void error(std::string_view message) { write_line(coloured("ringtune: error: ", kRed), message); }

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : '\0');
    if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // the C1 controls, in UTF-8
      result += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

bool takes_colour(int descriptor) { return is_terminal(descriptor) && !colour_is_unwanted; }

double silent_seconds() { return seconds_since(last_output.load()); }

void flush() {
  const std::scoped_lock lock(output_mutex);
  backlog.flush(std::chrono::seconds(2));
}

void status(std::string_view line) {
  if (!is_quiet && on_terminal()) write(fit_to_terminal(printable(line)), /*is_status=*/true);
}

void end_status() {
  const std::scoped_lock lock(output_mutex);
  if (std::exchange(status_is_showing, false)) backlog.add(kEraseLine);
}

std::string bar(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 20;
  const int64_t filled = done >= total ? kWidth : std::max<int64_t>(done, 0) * kWidth / total;
  return fmt::format("[{:<{}}]", std::string(filled, '#'), kWidth);
}

Progress::~Progress() {
  if (is_drawn_) end_status();
}

std::string Progress::amounts(int64_t done) const {
  if (noun_.empty()) return fmt::format("{} of {}", format_bytes(done), format_bytes(total_));
  return fmt::format("{} of {}", done, count_of(total_, noun_));
}

void Progress::update(int64_t done) {
  const auto interval = std::chrono::milliseconds(on_terminal() ? 100 : 5000);
  if (Clock::now() - shown_ < interval && (is_drawn_ || !on_terminal())) return;
  shown_ = Clock::now();
  is_drawn_ = on_terminal();
  if (is_drawn_) {
    status(fmt::format("{} {} {}", label_, bar(done, total_), amounts(done)));
  } else {
    note(fmt::format("{}: {}", label_, amounts(done)));
  }
}

void Progress::finish() const { note(fmt::format("{}: {}", label_, amounts(total_))); }

}  // namespace ringtune::log
