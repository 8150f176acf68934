#include "core/report/status_server.h"

// clang-format off
#include "core/support/asio.h"
// clang-format on

#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>
#include <fcntl.h>

#include <deque>
#include <sstream>
#include <thread>

#include "core/support/error.h"
#include "core/support/files.h"

namespace ringtune {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Outcome = boost::system::error_code;

constexpr size_t kMostClients = 32;
constexpr size_t kMostRequestBytes = 16'384;
constexpr std::chrono::seconds kPatience(10);

std::string response(std::string_view status, const StatusServer::Document& document,
                     bool with_content = true) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nCache-Control: "
      "no-store\r\n"
      "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{}",
      status, document.type, document.content.size(), with_content ? document.content : "");
}

std::string refusal(std::string_view status) {
  return response(status, {"text/plain", fmt::format("{}\n", status)});
}

std::string answer(const std::string& request, const StatusServer::Lookup& lookup) {
  std::string method;
  std::string target;
  std::string version;
  std::istringstream(request) >> method >> target >> version;
  if (!version.starts_with("HTTP/1.")) return refusal("400 Bad Request");
  if (method != "GET" && method != "HEAD") return refusal("405 Method Not Allowed");
  try {
    const auto document = lookup(target.substr(0, target.find('?')));
    return document ? response("200 OK", *document, method == "GET") : refusal("404 Not Found");
  } catch (const std::exception&) {
    return refusal("500 Internal Server Error");  // and the training goes on
  }
}

// One request and its answer. It lasts while an operation on its socket is under way.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  explicit Exchange(tcp::socket socket)
      : socket_(std::move(socket)), deadline_(socket_.get_executor(), kPatience) {}

  void start(const StatusServer::Lookup& lookup) {
    deadline_.async_wait([weak = weak_from_this()](Outcome /*cancelled*/) {
      if (const auto self = weak.lock()) self->close();
    });
    asio::async_read_until(socket_, asio::dynamic_buffer(text_, kMostRequestBytes), "\r\n\r\n",
                           [self = shared_from_this(), &lookup](Outcome failure, size_t /*bytes*/) {
                             if (!failure) self->send(answer(self->text_, lookup));
                           });
  }

  void close() {
    Outcome ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  void send(std::string text) {
    text_ = std::move(text);
    asio::async_write(socket_, asio::buffer(text_),
                      [self = shared_from_this()](Outcome, size_t) { self->close(); });
  }

  tcp::socket socket_;
  asio::steady_timer deadline_;
  std::string text_;
};

}  // namespace

class StatusServer::Listener {
 public:
  Listener(const std::string& host, int port, Lookup lookup) : lookup_(std::move(lookup)) {
    const tcp::endpoint wanted(asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host), port);
    acceptor_ = tcp::acceptor(context_, wanted);
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    place_ = acceptor_.local_endpoint();
    accept();
    thread_ = std::jthread([this] { context_.run(); });
  }
  ~Listener() { context_.stop(); }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  const tcp::endpoint& place() const { return place_; }

 private:
  void accept() {
    acceptor_.async_accept([this](Outcome failure, tcp::socket socket) {
      if (failure) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));  // out of descriptors, most likely
      } else {
        admit(std::make_shared<Exchange>(std::move(socket)));
      }
      accept();
    });
  }

  // The oldest makes room, so that idle clients cannot lock others out.
  void admit(const std::shared_ptr<Exchange>& exchange) {
    std::erase_if(exchanges_, [](const auto& other) { return other.expired(); });
    if (exchanges_.size() == kMostClients) {
      exchanges_.front().lock()->close();
      exchanges_.pop_front();
    }
    exchanges_.push_back(exchange);
    exchange->start(lookup_);
  }

  Lookup lookup_;
  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  tcp::endpoint place_;
  std::deque<std::weak_ptr<Exchange>> exchanges_;
  std::jthread thread_;
};

StatusServer::StatusServer(const std::string& host, int port, Lookup lookup) {
  try {
    listener_ = std::make_unique<Listener>(host, port, std::move(lookup));
  } catch (const boost::system::system_error& error) {
    if (error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied) {
      reject("status_port: cannot listen on port {}: {}. Choose another, or 0 for any that is free.", port,
             error.code().message());
    }
    reject("status_host: cannot listen on \"{}\": {}. Give an IP address of {}, or 0.0.0.0 for all of them.",
           host, error.code().message(), host_name());
  }
}

StatusServer::~StatusServer() = default;

std::string StatusServer::url() const {
  const asio::ip::address address = listener_->place().address();
  std::string host = address.is_v6() ? fmt::format("[{}]", address.to_string()) : address.to_string();
  if (address.is_unspecified()) host = host_name();
  return fmt::format("http://{}:{}/", host, listener_->place().port());
}

}  // namespace ringtune
