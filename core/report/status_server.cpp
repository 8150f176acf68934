#include "core/report/status_server.h"

// clang-format off
#include "core/support/asio.h"
// clang-format on

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <fcntl.h>

#include <deque>
#include <thread>

#include "core/support/environment.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Response = http::response<http::string_body>;
using Outcome = boost::system::error_code;

constexpr size_t kMostClients = 32;
constexpr size_t kMostRequestBytes = 16'384;
constexpr std::chrono::seconds kPatience(10);

Response response(http::status status, StatusServer::Document document) {
  constexpr unsigned kHttpVersion = 11;
  Response response(status, kHttpVersion, std::move(document.content));
  response.set(http::field::content_type, document.type);
  response.set(http::field::allow, "GET, HEAD");
  response.set(http::field::cache_control, "no-store");
  response.set("X-Content-Type-Options", "nosniff");
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

Response refusal(http::status status) {
  return response(status, {"text/plain", std::string(http::obsolete_reason(status)) + '\n'});
}

Response answer(const http::request_header<>& request, const StatusServer::Lookup& lookup) {
  if (request.method() != http::verb::get && request.method() != http::verb::head)
    return refusal(http::status::method_not_allowed);
  try {
    const std::string target(request.target());
    const auto document = lookup(target.substr(0, target.find('?')));
    return document ? response(http::status::ok, *document) : refusal(http::status::not_found);
  } catch (const std::exception&) {
    return refusal(http::status::internal_server_error);  // and the training goes on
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
    request_.header_limit(kMostRequestBytes);
    http::async_read_header(
        socket_, received_, request_,
        [self = shared_from_this(), &lookup](Outcome failure, size_t /*bytes*/) {
          self->send(failure ? refusal(http::status::bad_request) : answer(self->request_.get(), lookup));
        });
  }

  void close() {
    Outcome ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  void send(Response response) {
    response_ = std::move(response);
    if (request_.get().method() == http::verb::head) response_.body().clear();
    http::async_write(socket_, response_, [self = shared_from_this()](Outcome, size_t) { self->close(); });
  }

  tcp::socket socket_;
  asio::steady_timer deadline_;
  boost::beast::flat_buffer received_{kMostRequestBytes};
  http::request_parser<http::empty_body> request_;
  Response response_;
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

  // The oldest connection is closed to make room, so that idle clients cannot lock others out.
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
