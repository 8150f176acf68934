#include "core/data/store/content_digest.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "core/data/store/token_cache.h"
#include "core/support/digest.h"
#include "core/support/error.h"
#include "core/support/pipeline.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

std::string hash_blocks(std::span<const Path> files, int threads) {
  struct Block {
    std::shared_ptr<const File> file;
    int64_t offset = 0;
    int64_t bytes = 0;  // fewer than a MiB only at a file's end
    std::string digest;
  };
  Block next;
  const auto locate = [&](Block& block) {
    if (next.bytes < kMiB) {
      if (files.empty()) return false;
      next = {std::make_shared<const File>(files.front(), O_RDONLY)};
      files = files.subspan(1);
    }
    next.offset += next.bytes;
    next.bytes = std::clamp<int64_t>(next.file->size() - next.offset, 0, kMiB);
    block = next;
    return true;
  };
  const auto hash = [](Block& block) {
    std::string bytes(block.bytes, '\0');
    block.file->read_at(block.offset, std::as_writable_bytes(std::span(bytes)));
    block.digest = digest_of_text(bytes);
  };
  std::string digests;
  run_pipeline<Block>(threads, locate, hash, [&](const Block& block) { digests += block.digest; });
  return digest_of_text(digests);
}

// The files' metadata, which any edit alters. Empty when they are quick to hash, or so fresh that an edit
// could still get the same times.
std::string state_of(std::span<const Path> files) {
  constexpr int64_t kWorthRemembering = 16 * kMiB;
  constexpr time_t kCoarsestClock = 2;
  std::string state;
  int64_t bytes = 0;
  for (const Path& file : files) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0 || std::time(nullptr) - status.st_ctim.tv_sec <= kCoarsestClock)
      return {};
    state += fmt::format("{} {} {} {}.{} {}.{}\n", std::filesystem::absolute(file).string(), status.st_ino,
                         status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                         status.st_ctim.tv_nsec);
    bytes += status.st_size;
  }
  return bytes < kWorthRemembering ? std::string() : state;
}

}  // namespace

std::string digest_of_content(std::span<const Path> files, int threads) {
  const std::string state = state_of(files);
  if (state.empty()) return hash_blocks(files, threads);

  std::string digest;
  try {
    const std::string name = digest_of_text(state);
    const Path memo = token_cache_folder() / (name + ".digest");
    if (std::error_code absent; std::filesystem::file_size(memo, absent) == name.size())
      return read_file(memo);
    digest = hash_blocks(files, threads);
    make_token_cache();
    if (state_of(files) == state) write_file(memo, digest);
  } catch (const Error&) {
    // The cache may be out of reach. A fault of the files themselves shows again here.
    if (digest.empty()) digest = hash_blocks(files, threads);
  }
  return digest;
}

}  // namespace ringtune
