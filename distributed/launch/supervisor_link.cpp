#include "distributed/launch/supervisor_link.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstring>

#include "core/support/activity.h"
#include "core/support/environment.h"

namespace ringtune {
namespace {

constexpr std::array kOutputs{STDOUT_FILENO, STDERR_FILENO};

// A message of one byte, with room to pass the descriptors of kOutputs.
struct Parcel {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(kOutputs))> control{};
  msghdr message{
      .msg_iov = &content, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

void borrow_output(int socket) {
  Parcel parcel;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &parcel.message, 0)) <= 0) return;
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  if (header == nullptr) return;
  auto lent = kOutputs;
  std::memcpy(lent.data(), CMSG_DATA(header), sizeof(lent));
  for (size_t index = 0; index < lent.size(); ++index) {
    dup2(lent[index], kOutputs[index]);
    close(lent[index]);
  }
}

int connect_to_supervisor() {
  const std::optional<std::string> name = environment(kSupervisorVariable);
  if (!name) return -1;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name->copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  const int link = socket(AF_UNIX, SOCK_STREAM, 0);
  if (link < 0) return -1;
  if (connect(link, reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0) {
    borrow_output(link);
    return link;
  }
  close(link);
  return -1;
}

// It stays open until the process ends, which is how the supervisor knows that it has.
int own_socket() {
  static const int link = connect_to_supervisor();
  return link;
}

}  // namespace

void share_output(int socket) {
  Parcel parcel;
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  *header = {.cmsg_len = CMSG_LEN(sizeof(kOutputs)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), kOutputs.data(), sizeof(kOutputs));
  if (sendmsg(socket, &parcel.message, MSG_NOSIGNAL) < 0) send(socket, &parcel.byte, 1, MSG_NOSIGNAL);
}

std::optional<int> supervisor_socket() {
  if (own_socket() < 0) return std::nullopt;
  return dup(own_socket());
}

void tell_supervisor(News news, const std::string& details) {
  const std::string line = fmt::format("{}{}\n", static_cast<char>(news), details);
  if (own_socket() >= 0) send(own_socket(), line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::vector<int> prepare_stop_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::vector<int> signals{SIGUSR1, SIGTERM, SIGINT};
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) signals.push_back(SIGHUP);  // as it is under nohup
  return signals;
}

bool InterruptCount::is_repeated(int signal) {
  if (signal != SIGINT) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!first_) first_ = now;
  return now - *first_ > std::chrono::milliseconds(20);
}

std::string stopped_early_text(int signal) {
  return fmt::format("Stopped by {} before any step, so there was nothing new to save.",
                     activity::signal_name(signal));
}

}  // namespace ringtune
