#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace ringtune {

using Path = std::filesystem::path;

// What errno says.
std::string system_error_text();

// An open file. Every failure is an Error that names the path.
class File {
 public:
  // `flags` are open(2)'s.
  File(Path path, unsigned flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;
  // Fills all of `into`.
  void read_at(int64_t offset, std::span<std::byte> into) const;
  void write(std::string_view bytes) const;
  // Waits for an exclusive flock, which lasts until the file is closed.
  void lock() const;
  enum class Lock { kTaken, kHeldByAnother, kUnsupported };
  // Like lock(), but without waiting.
  Lock try_lock() const;
  // Flushes to the disk and closes. Network file systems report a full disk only here.
  void finish();

 private:
  Path path_;
  int descriptor_;
};

// A file that appears under its name only when it is whole, on storage that can rename.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes) const { partial_.write(bytes); }
  void commit();

 private:
  Path path_;
  File partial_;
};

// Moves a file over another. On storage that cannot rename, it copies.
void replace_file(const Path& source, const Path& destination);

// These two work on pipes too.
void read_in_pieces(const Path& path, const std::function<void(std::string_view)>& take);
std::string read_file(const Path& path);
void write_file(const Path& path, std::string_view bytes);

// Does nothing unless the file's first bytes are those of a Git LFS pointer.
void reject_lfs_pointer(const Path& path, std::string_view start);

}  // namespace ringtune
