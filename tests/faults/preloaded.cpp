// Preloaded into ringtune, this gives it bad storage or a bad link.
//
// STORAGE_FAULT="KIND TEXT" applies to the paths that contain TEXT:
//   volume   no append, rename, lock, truncation or positioned write, as on an object store behind FUSE
//   full     writes fail for lack of room
//   faded    reads fail
//   garbled  writes change a byte, and succeed
//   stuck    writes never return
//   killed   the process dies at the KILLED_AT-th change to such a path
// With STORAGE_FAULT_WHILE, it applies only while that file exists.
// LINK_FAULT="KIND COUNT" applies to all-reduces of at least COUNT values: they are `wrong`, or `stuck`. With
// the kind `frozen`, the process stops before it joins the other ranks.
//
// Signal handlers call `write`, so on the way to a pipe it must not allocate or take a lock.

#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

std::string_view setting(const char* variable) noexcept {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

struct Fault {
  explicit Fault(std::string_view text) noexcept
      : kind(text.substr(0, text.find(' '))), argument(text.substr(text.find(' ') + 1)) {}

  std::string_view kind;
  std::string_view argument;
};

// Read at the start, because a thread may write while MPI_Init is changing the environment.
const Fault storage_fault(setting("STORAGE_FAULT"));
const Fault link_fault(setting("LINK_FAULT"));
const std::string_view killed_at = setting("KILLED_AT");
const char* const flag_file = std::getenv("STORAGE_FAULT_WHILE");

int number_in(std::string_view text) { return std::stoi(std::string(text)); }

std::string_view fault_at(std::string_view path) {
  if (flag_file != nullptr && access(flag_file, F_OK) != 0) return "";
  return path.find(storage_fault.argument) == std::string_view::npos ? "" : storage_fault.kind;
}

std::string_view fault_at(int descriptor) {
  constexpr std::string_view kFolder = "/proc/self/fd/";
  std::array<char, 32> link{};
  std::to_chars(std::ranges::copy(kFolder, link.data()).out, &link.back(), descriptor);
  std::array<char, 4096> path{};
  return readlink(link.data(), path.data(), path.size() - 1) < 0 ? "" : fault_at(path.data());
}

void count_change(std::string_view fault) {
  static std::atomic<int> changes = 0;
  if (fault == "killed" && ++changes == number_in(killed_at)) raise(SIGKILL);
}

[[noreturn]] void hang() {
  while (true) pause();
}

int refuse(int cause) {
  errno = cause;
  return -1;
}

template <class Result = int, class... Args>
Result original(const char* name, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, misc-use-internal-linkage): the C
// library's names
extern "C" {

int open(const char* path, int flags, ...) {  // NOLINT(modernize-avoid-variadic-functions)
  const auto has = [&](unsigned flag) { return (static_cast<unsigned>(flags) & flag) != 0; };
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  const std::string_view fault = fault_at(path);
  const bool writes = has(O_WRONLY) || has(O_RDWR);
  if (writes) count_change(fault);
  if (fault == "volume" && writes && !has(O_TRUNC) && access(path, F_OK) == 0) return refuse(EOPNOTSUPP);
  return original("open", path, flags, mode);
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  const std::string_view fault = fault_at(descriptor);
  count_change(fault);
  if (fault == "full") return refuse(ENOSPC);
  if (fault == "stuck") hang();
  if (fault != "garbled" || count == 0) return syscall(SYS_write, descriptor, bytes, count);
  std::string changed(static_cast<const char*>(bytes), count);
  ++changed.back();
  return syscall(SYS_write, descriptor, changed.data(), count);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  return fault_at(descriptor) == "faded" ? refuse(EIO)
                                         : original<ssize_t>("pread", descriptor, bytes, count, offset);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  return fault_at(descriptor) == "volume" ? refuse(EOPNOTSUPP)
                                          : original<ssize_t>("pwrite", descriptor, bytes, count, offset);
}

int truncate(const char* path, off_t length) noexcept {
  return fault_at(path) == "volume" ? refuse(EOPNOTSUPP) : original("truncate", path, length);
}

int flock(int descriptor, int operation) noexcept {
  return fault_at(descriptor) == "volume" ? refuse(ENOSYS) : original("flock", descriptor, operation);
}

int rename(const char* source, const char* destination) noexcept {
  count_change(fault_at(destination));
  return fault_at(destination) == "volume" ? refuse(EOPNOTSUPP) : original("rename", source, destination);
}

int remove(const char* path) noexcept {
  count_change(fault_at(path));
  return original("remove", path);
}

// NOLINTNEXTLINE(readability-identifier-naming)
int MPI_Init_thread(int* count, char*** arguments, int wanted, int* provided) {
  if (link_fault.kind == "frozen") raise(SIGSTOP);
  return original("MPI_Init_thread", count, arguments, wanted, provided);
}

// NOLINTNEXTLINE(readability-identifier-naming)
int MPI_Allreduce(const void* source, void* sums, int count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks) {
  const bool applies = !link_fault.kind.empty() && count >= number_in(link_fault.argument);
  if (applies && link_fault.kind == "stuck") hang();
  const int status = original("MPI_Allreduce", source, sums, count, type, op, ranks);
  if (applies) *static_cast<float*>(sums) += 1;
  return status;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, misc-use-internal-linkage)
