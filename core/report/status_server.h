#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace ringtune {

// Answers HTTP's GET on a thread of its own. Clients are bounded in number, time and bytes.
class StatusServer {
 public:
  struct Document {
    std::string type;
    std::string content;
  };
  // Gives the document at a path, or nothing if there is none. It is called on the server's thread.
  using Lookup = std::function<std::optional<Document>(std::string_view path)>;

  // Port 0 takes any free port.
  StatusServer(const std::string& host, int port, Lookup lookup);
  ~StatusServer();
  StatusServer(const StatusServer&) = delete;
  StatusServer& operator=(const StatusServer&) = delete;

  std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ringtune
