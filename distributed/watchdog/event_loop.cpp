#include "distributed/watchdog/event_loop.h"

// clang-format off
#include "core/support/asio.h"
// clang-format on

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <fcntl.h>

#include <array>
#include <csignal>

#include "core/support/clock.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Protocol = asio::generic::stream_protocol;
using Acceptor = asio::basic_socket_acceptor<Protocol>;
using Outcome = boost::system::error_code;

class SocketLink final : public Link, public std::enable_shared_from_this<SocketLink> {
 public:
  explicit SocketLink(Protocol::socket socket) : socket_(std::move(socket)) {
    Outcome ignored;
    std::ignore = socket_.non_blocking(true, ignored);
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  }

  void read(std::function<void(const std::string&)> on_line, std::function<void()> on_close) override {
    on_line_ = std::move(on_line);
    on_close_ = std::move(on_close);
    read_more();
  }

  void allow_long_lines() override { longest_line_ = 65536; }

  void send(std::string_view line) override {
    outbox_.append(line).push_back('\n');
    for (Outcome failure; !outbox_.empty() && !failure;)
      outbox_.erase(0, socket_.write_some(asio::buffer(outbox_), failure));
  }

  void close() override {
    Outcome ignored;
    std::ignore = socket_.close(ignored);
  }

  int descriptor() override { return socket_.native_handle(); }

 private:
  void read_more() {
    socket_.async_read_some(asio::buffer(buffer_),
                            [self = shared_from_this()](Outcome failure, size_t count) {
                              if (!self->socket_.is_open()) return;
                              if (failure || !self->take({self->buffer_.data(), count})) {
                                self->close();
                                self->on_close_();
                              } else if (self->socket_.is_open()) {
                                self->read_more();
                              }
                            });
  }

  // Returns false for a line that is too long.
  bool take(std::string_view bytes) {
    for (const char byte : bytes) {
      if (!socket_.is_open()) break;
      if (byte == '\n') {
        on_line_(std::exchange(line_, ""));
      } else if (line_.size() == longest_line_) {
        return false;
      } else {
        line_ += byte;
      }
    }
    return true;
  }

  Protocol::socket socket_;
  std::function<void(const std::string&)> on_line_;
  std::function<void()> on_close_;
  size_t longest_line_ = 256;
  std::array<char, 1024> buffer_{};
  std::string line_;
  std::string outbox_;
};

void accept_all(EventLoop& loop, const std::shared_ptr<Acceptor>& acceptor, const LinkHandler& on_link) {
  acceptor->async_accept([&loop, acceptor, on_link](Outcome failure, Protocol::socket socket) {
    if (failure) {  // out of descriptors, most likely
      loop.after(0.1, [&loop, acceptor, on_link] { accept_all(loop, acceptor, on_link); });
      return;
    }
    on_link(std::make_shared<SocketLink>(std::move(socket)));
    accept_all(loop, acceptor, on_link);
  });
}

std::shared_ptr<Acceptor> open_acceptor(asio::io_context& context, const Protocol::endpoint& place) {
  auto acceptor = std::make_shared<Acceptor>(context, place.protocol());
  fcntl(acceptor->native_handle(), F_SETFD, FD_CLOEXEC);
  acceptor->set_option(Acceptor::reuse_address(true));
  if (place.protocol().family() == AF_INET6) acceptor->set_option(asio::ip::v6_only(false));
  acceptor->bind(place);
  acceptor->listen();
  return acceptor;
}

bool has_ipv6(asio::io_context& context) {
  Outcome failure;
  std::ignore = tcp::socket(context).open(tcp::v6(), failure);
  return !failure;
}

}  // namespace

struct EventLoop::Parts {
  asio::io_context context;
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{context.get_executor()};
  // Never freed: that would give its signals their default action back, and one could end the process.
  asio::signal_set& signals = *new asio::signal_set(context);
  std::vector<int> handled;

  void await_signal(const std::function<void(int)>& handler) {
    signals.async_wait([this, handler](Outcome failure, int signal) {
      if (failure) return;
      await_signal(handler);
      handler(signal);
    });
  }
};

EventLoop::EventLoop() : parts_(std::make_unique<Parts>()) {}

EventLoop::~EventLoop() {
  // The process is about to exit, and a late signal must not change its status.
  for (const int signal : parts_->handled) std::signal(signal, SIG_IGN);
}

void EventLoop::run() { parts_->context.run(); }

void EventLoop::stop() { parts_->context.stop(); }

void EventLoop::post(std::function<void()> work) { asio::post(parts_->context, std::move(work)); }

void EventLoop::after(double seconds, std::function<void()> work) {
  const auto timer = std::make_shared<asio::steady_timer>(
      parts_->context, std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6)));
  timer->async_wait([timer, work = std::move(work)](Outcome /*never_cancelled*/) { work(); });
}

void EventLoop::every(double seconds, const std::function<void(double)>& work) {
  after(seconds, [this, seconds, work, start = std::chrono::steady_clock::now()] {
    work(std::min(seconds_since(start), 2 * seconds));
    every(seconds, work);
  });
}

void EventLoop::on_signals(const std::vector<int>& signals, const std::function<void(int)>& handler) {
  for (const int signal : signals) {
    parts_->signals.add(signal);
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    action.sa_flags |= SA_RESTART;  // NOLINT(bugprone-signed-bitwise): the system's type
    sigaction(signal, &action, nullptr);
    // A launcher may have passed on its own mask.
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  }
  parts_->handled = signals;
  parts_->await_signal(handler);
}

int EventLoop::listen(bool on_loopback_only, int port, const LinkHandler& on_link) {
  tcp::endpoint place(asio::ip::address_v4::loopback(), port);
  if (!on_loopback_only) place = tcp::endpoint(has_ipv6(parts_->context) ? tcp::v6() : tcp::v4(), port);
  try {
    const auto acceptor = open_acceptor(parts_->context, place);
    const Protocol::endpoint bound = acceptor->local_endpoint();
    std::memcpy(place.data(), bound.data(), bound.size());
    accept_all(*this, acceptor, on_link);
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on port {}: {}.", port, error.code().message());
  }
  return place.port();
}

void EventLoop::listen_locally(const std::string& name, const LinkHandler& on_link) {
  accept_all(*this, open_acceptor(parts_->context, asio::local::stream_protocol::endpoint('\0' + name)),
             on_link);
}

void EventLoop::connect(const std::string& address, int port, const LinkHandler& on_link) {
  const auto socket = std::make_shared<Protocol::socket>(parts_->context);
  socket->async_connect(tcp::endpoint(asio::ip::make_address(address), port),
                        [socket, on_link](Outcome failure) {
                          if (!failure) on_link(std::make_shared<SocketLink>(std::move(*socket)));
                        });
}

std::shared_ptr<Link> EventLoop::adopt(int descriptor) {
  return std::make_shared<SocketLink>(Protocol::socket(parts_->context, Protocol(AF_UNIX, 0), descriptor));
}

}  // namespace ringtune
