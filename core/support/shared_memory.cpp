#include "core/support/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

// A descriptor's path, and what it leads to. In another container, the same path may lead to some other file.
std::string describe(const std::string& path) {
  std::error_code unreadable;
  return fmt::format("{} {}", path, std::filesystem::read_symlink(path, unreadable).string());
}

}  // namespace

SharedMemory::SharedMemory(int64_t bytes)
    : descriptor_(memfd_create(fmt::format("ringtune-{:08x}", std::random_device()()).c_str(), MFD_CLOEXEC)) {
  if (descriptor_ < 0 || ftruncate(descriptor_, bytes) != 0) {
    fail(
        "cannot make {} of shared memory for the streamed weights: {}. Raise the limit on file size (ulimit "
        "-f), or set stream_weights to false.",
        format_bytes(bytes), system_error_text());
  }
  map(bytes);
}

SharedMemory::SharedMemory(int64_t bytes, const std::string& address) {
  const std::string path = address.substr(0, address.find(' '));
  if (describe(path) == address) descriptor_ = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor_ < 0) {
    fail(
        "cannot share the streamed weights with this node's first rank, whose {} is out of reach. Run a "
        "node's ranks as one user in one container, or set stream_weights to false.",
        path);
  }
  map(bytes);
}

void SharedMemory::map(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) {
    fail(
        "cannot map {} of streamed weights: {}. Raise the limit on virtual memory (ulimit -v), or set "
        "stream_weights to false.",
        format_bytes(bytes), system_error_text());
  }
  bytes_ = {static_cast<std::byte*>(start), static_cast<size_t>(bytes)};
  // Otherwise a crash would write the whole model to its core file.
  madvise(start, bytes, MADV_DONTDUMP);
}

SharedMemory::~SharedMemory() {
  munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
}

std::string SharedMemory::address() const {
  return describe(fmt::format("/proc/{}/fd/{}", getpid(), descriptor_));
}

}  // namespace ringtune
