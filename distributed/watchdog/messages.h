#pragma once

#include <optional>
#include <string>
#include <variant>

#include "core/support/activity.h"

// What the ranks' watchdogs say to each other: a line of JSON each.
namespace ringtune {

struct StopRequest {
  int signal;
};
// The sender's own work has failed.
struct FailureReport {
  ExitStatus status;
  std::string text;
};
// The user has been told why, so the receiver just exits.
struct EndOrder {
  ExitStatus status;
};
using Message = std::variant<activity::Snapshot, StopRequest, FailureReport, EndOrder>;

std::string encode(const Message& message);
// Returns nothing for a line that is no message.
std::optional<Message> decode(const std::string& line);

}  // namespace ringtune
