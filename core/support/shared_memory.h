#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace ringtune {

// Memory that the processes of one node share. It has no name in any file system, so it does not count
// against /dev/shm, and it goes with the last process that maps it, however that ends.
class SharedMemory {
 public:
  // Makes it, full of zeros.
  explicit SharedMemory(int64_t bytes);
  // Maps another process's, which must still exist.
  SharedMemory(int64_t bytes, const std::string& address);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }
  // What another process passes to the second constructor.
  std::string address() const;

 private:
  void map(int64_t bytes);

  int descriptor_ = -1;
  std::span<std::byte> bytes_;
};

}  // namespace ringtune
