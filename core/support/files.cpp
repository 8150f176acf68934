#include "core/support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "core/support/activity.h"
#include "core/support/error.h"

namespace ringtune {
namespace {

// Process ids repeat across the nodes of a shared file system, so the suffix is random.
Path partial_name(const Path& path) {
  return fmt::format("{}.{:08x}.partial", path.string(), std::random_device{}());
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

File::File(Path path, unsigned flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), static_cast<int>(flags | O_CLOEXEC), 0666)) {
  if (descriptor_ < 0) {
    const std::string cause = system_error_text();
    reject("cannot {} {}: {}. Check the path and its permissions.",
           (flags & O_ACCMODE) == O_RDONLY ? "read" : "write", path_.string(), cause);
  }
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("cannot read {}: {}", path_.string(), system_error_text());
  return status.st_size;
}

void File::read_at(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, into.data(), into.size(), offset));
    if (count < 0) reject("cannot read {}: {}", path_.string(), system_error_text());
    if (count == 0) reject("{} is cut off at byte {}. Download or copy it again.", path_.string(), offset);
    into = into.subspan(count);
    offset += count;
    activity::note_progress();
  }
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail("cannot write {}: {}", path_.string(), system_error_text());
    bytes.remove_prefix(count);
    activity::note_progress();
  }
}

void File::lock() const {
  const activity::PhaseScope phase({"waiting for another process to release " + path_.string()});
  const activity::ExpectedWait expected;
  // Some cluster file systems have no locks. Callers publish by rename, so they only repeat work there.
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) != 0 && errno != ENOSYS && errno != ENOLCK &&
      errno != EOPNOTSUPP) {
    fail("cannot lock {}: {}", path_.string(), system_error_text());
  }
}

File::Lock File::try_lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return Lock::kTaken;
  return errno == EWOULDBLOCK ? Lock::kHeldByAnother : Lock::kUnsupported;
}

void File::finish() {
  const bool synced = fsync(descriptor_) == 0 || errno == EINVAL || errno == EOPNOTSUPP;
  if (!synced || close(std::exchange(descriptor_, -1)) != 0) {
    fail("cannot write {}: {}", path_.string(), system_error_text());
  }
}

AtomicFile::AtomicFile(Path path)
    : path_(std::move(path)), partial_(partial_name(path_), O_WRONLY | O_CREAT | O_TRUNC) {}

AtomicFile::~AtomicFile() { unlink(partial_.path().c_str()); }

void AtomicFile::commit() {
  partial_.finish();
  replace_file(partial_.path(), path_);
}

void replace_file(const Path& source, const Path& destination) {
  if (rename(source.c_str(), destination.c_str()) == 0) return;
  // How object stores behind FUSE say that they cannot rename, or not over a file.
  if (std::ranges::count(std::array{ENOSYS, EOPNOTSUPP, EXDEV, EPERM, EEXIST, EINVAL}, errno) == 0)
    fail("cannot write {}: {}", destination.string(), system_error_text());
  File copy(destination, O_WRONLY | O_CREAT | O_TRUNC);
  read_in_pieces(source, [&](std::string_view bytes) { copy.write(bytes); });
  copy.finish();
  unlink(source.c_str());
}

void read_in_pieces(const Path& path, const std::function<void(std::string_view)>& take) {
  const File file(path, O_RDONLY);
  std::array<char, 1 << 16> buffer{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.descriptor(), buffer.data(), buffer.size()));
    if (count < 0) reject("cannot read {}: {}", path.string(), system_error_text());
    if (count == 0) return;
    activity::note_progress();
    take({buffer.data(), static_cast<size_t>(count)});
  }
}

std::string read_file(const Path& path) {
  std::string bytes;
  read_in_pieces(path, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

void write_file(const Path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void reject_lfs_pointer(const Path& path, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    reject("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.", path.string());
  }
}

}  // namespace ringtune
