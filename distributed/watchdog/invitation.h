#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringtune {

// How to reach rank 0's watchdog. It travels over MPI, and nowhere else.
struct Invitation {
  std::string token;
  int port = 0;
  std::vector<std::string> addresses;

  std::string as_text() const;
  static Invitation from_text(const std::string& text);

  // The first line of each side. They prove that it has the token without showing it, since one of the
  // addresses may lead to a stranger.
  std::string greeting_of(int rank) const;
  std::string welcome_for(int rank) const;
  std::optional<int> rank_that_greets(const std::string& line) const;
};

// The addresses of this node's interfaces that are up, and last the loopback address.
std::vector<std::string> own_addresses();

}  // namespace ringtune
