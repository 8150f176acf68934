#include "distributed/watchdog/neighbours.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <vector>

#include "core/support/environment.h"
#include "core/support/files.h"
#include "core/support/numbers.h"
#include "distributed/launch/launchers.h"

namespace ringtune {
namespace {

// The processor time of a process that has this one's parent and program.
std::optional<int64_t> ticks_of_neighbour(const Path& process) {
  std::string line;
  std::getline(std::ifstream(process / "stat"), line);
  // The fields from the state on, as proc(5) lists them. The name before them may hold spaces.
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  std::error_code gone;
  if (fields.size() < 13 || fields[1] != std::to_string(getppid()) ||
      !std::filesystem::equivalent(process / "exe", "/proc/self/exe", gone))
    return std::nullopt;
  return std::stoll(fields[11]) + std::stoll(fields[12]);
}

std::optional<Launcher> launcher_of(int process) {
  return detect_launcher([&](const char* name) -> std::optional<std::string> {
    const std::string start = fmt::format("{}=", name);
    std::ifstream entries(fmt::format("/proc/{}/environ", process));
    for (std::string entry; std::getline(entries, entry, '\0');) {
      if (entry.starts_with(start)) return entry.substr(start.size());
    }
    return std::nullopt;
  });
}

}  // namespace

std::optional<std::string> Neighbours::frozen_after(double seconds, double deadline) {
  std::error_code unreadable;
  for (const Path& path : std::filesystem::directory_iterator("/proc", unreadable)) {
    const std::optional<int> id = parse_exactly<int>(path.filename().string());
    const std::optional<int64_t> ticks = id && id != getpid() ? ticks_of_neighbour(path) : std::nullopt;
    if (!id || !ticks) continue;
    Process& process = processes_[*id];
    process = {*ticks, *ticks == process.ticks ? process.still_seconds + seconds : 0};
  }

  const auto tells_instead = [&](const auto& entry) {
    return entry.first < getpid() && entry.second.still_seconds < deadline / 2;
  };
  if (std::ranges::any_of(processes_, tells_instead)) return std::nullopt;
  for (const auto& [id, process] : processes_) {
    const std::optional<Launcher> launcher =
        process.still_seconds >= deadline ? launcher_of(id) : std::nullopt;
    if (!launcher) continue;
    return fmt::format(
        "rank {} on {} has not joined the others, and has not run for {:.0f} s. Process {} is frozen, or "
        "stuck on its storage. watchdog_timeout sets this deadline.",
        launcher->rank, host_name(), process.still_seconds, id);
  }
  return std::nullopt;
}

std::optional<std::string> Neighbours::roll_call(double waited_seconds) const {
  const std::optional<Launcher> own = detect_launcher(environment);
  if (!own) return std::nullopt;
  std::set ranks{own->rank};
  for (const auto& [id, process] : processes_) {
    if (process.still_seconds >= waited_seconds / 2) continue;
    if (const std::optional<Launcher> launcher = launcher_of(id)) ranks.insert(launcher->rank);
  }
  if (*ranks.begin() != own->rank) return std::nullopt;
  return fmt::format("Ready to join: rank{} {}{} on {}.", ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "),
                     own->ranks ? fmt::format(" of {}", *own->ranks) : "", host_name());
}

}  // namespace ringtune
