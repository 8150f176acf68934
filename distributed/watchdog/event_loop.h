#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The little of Boost.Asio that the watchdog and the supervisor use. Its headers are slow, so they stay out
// of this one.
namespace ringtune {

// A connection that carries lines of text. Only the loop's thread may use it.
class Link {
 public:
  virtual ~Link() = default;

  // `on_close` is called once, when the other end closes or sends a line that is too long.
  virtual void read(std::function<void(const std::string&)> on_line, std::function<void()> on_close) = 0;
  // Until this is called, a line may have a few hundred bytes.
  virtual void allow_long_lines() = 0;
  // Never blocks. A failure shows when reading.
  virtual void send(std::string_view line) = 0;
  // Closes the link without calling on_close.
  virtual void close() = 0;
  virtual int descriptor() = 0;
};

using LinkHandler = std::function<void(const std::shared_ptr<Link>&)>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  // Calls the handlers, on this thread, until stop.
  void run();
  // These two may be called from any thread.
  void stop();
  void post(std::function<void()> work);

  void after(double seconds, std::function<void()> work);
  // `work` is told how much time has passed, less any in which this process did not run either, as when a
  // scheduler suspends the job.
  void every(double seconds, const std::function<void(double)>& work);
  // System calls that such a signal interrupts are restarted.
  void on_signals(const std::vector<int>& signals, const std::function<void(int)>& handler);

  // Port 0 takes any. Returns the port.
  int listen(bool on_loopback_only, int port, const LinkHandler& on_link);
  // Listens under a name in Linux's abstract namespace, which leaves no file.
  void listen_locally(const std::string& name, const LinkHandler& on_link);
  // The handler is not called if connecting fails.
  void connect(const std::string& address, int port, const LinkHandler& on_link);
  // Takes over a connected Unix socket.
  std::shared_ptr<Link> adopt(int descriptor);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace ringtune
