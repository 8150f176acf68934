#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

// Messages for people. They go to standard error, with control characters made visible.
namespace ringtune::log {

// All ranks but the first are quiet, so that a message appears once.
void set_quiet(bool quiet);

void note(std::string_view message);
void warn(std::string_view message);
// These two are printed on quiet ranks too.
void warn_on_any_rank(std::string_view message);
void error(std::string_view message);

// Escapes what a terminal would act on, except newlines and tabs.
std::string printable(std::string_view text);

// Whether this is a terminal whose user has not set NO_COLOR.
bool takes_colour(int descriptor);

// The time since the last message or status line.
double silent_seconds();
// Messages queue up while nobody reads standard error. Call this before the process ends, to write them out.
void flush();

// A line that is redrawn in place on a terminal. A log does not get it.
void status(std::string_view line);

// Leaves the cursor at the start of a line, for what goes to standard output.
void end_status();

// "[#####               ]"
std::string bar(int64_t done, int64_t total);

// Progress towards a known total: a bar on a terminal, a line every few seconds in a log.
class Progress {
 public:
  // Without a noun, it counts bytes.
  Progress(std::string label, int64_t total, std::string noun = {})
      : label_(std::move(label)), noun_(std::move(noun)), total_(total) {}
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(int64_t done);
  // Prints the final count. Without this call, the progress leaves no line behind.
  void finish() const;

 private:
  using Clock = std::chrono::steady_clock;
  std::string amounts(int64_t done) const;

  std::string label_;
  std::string noun_;
  int64_t total_;
  Clock::time_point shown_ = Clock::now();
  bool is_drawn_ = false;
};

}  // namespace ringtune::log
