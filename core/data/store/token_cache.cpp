#include "core/data/store/token_cache.h"

#include <fcntl.h>

#include <cstdlib>

#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/log.h"

namespace ringtune {

namespace fs = std::filesystem;

Path token_cache_folder() {
  if (const auto own = environment("RINGTUNE_CACHE")) return Path(*own) / "tokens";
  if (const auto shared = environment("XDG_CACHE_HOME")) return Path(*shared) / "ringtune/tokens";
  if (const auto home = environment("HOME")) return Path(*home) / ".cache/ringtune/tokens";
  fail("HOME is not set");
}

void make_token_cache() {
  const Path folder = token_cache_folder();
  std::error_code error;
  fs::create_directories(folder, error);
  const bool is_open = !error && (fs::status(folder, error).permissions() & ~fs::perms::owner_all &
                                  fs::perms::all) != fs::perms::none;
  if (is_open) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) fail("cannot make {} a private folder: {}", folder.string(), error.message());
}

namespace {

// Runs something that opens a file of ours, so that its failure is not taken for a fault in the user's data.
template <class Open>
auto open_own(const Open& open) {
  try {
    return open();
  } catch (const Error& error) {
    fail("{}", error.what());
  }
}

// A build that was killed leaves its partial file behind, which may be large.
void remove_abandoned_builds(const Path& path) {
  std::error_code ignored;
  for (const Path& entry : fs::directory_iterator(path.parent_path(), ignored)) {
    if (entry.extension() == ".partial" && entry.string().starts_with(path.string()))
      fs::remove(entry, ignored);
  }
}

TokenFile build_at(const Path& path, int64_t embedding_rows, const TokenFileBuilder& build) {
  TokenFileWriter writer = open_own([&] { return TokenFileWriter(path); });
  build(writer);
  std::error_code no_modes_here;
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write, no_modes_here);
  std::optional<TokenFile> file = TokenFile::open(path, embedding_rows);
  if (!file) fail("{} cannot be mapped, or does not read back as it was written", path.string());
  return *std::move(file);
}

TokenFile from_shared_cache(const std::string& key, int64_t embedding_rows, const TokenFileBuilder& build) {
  const Path folder = token_cache_folder();
  make_token_cache();
  const Path path = folder / (key + ".tokens");
  if (auto file = TokenFile::open(path, embedding_rows)) return *std::move(file);

  const File lock = open_own([&] { return File(folder / (key + ".lock"), O_RDWR | O_CREAT); });
  if (lock.try_lock() == File::Lock::kHeldByAnother) {
    log::note(fmt::format("Waiting for another process, which is tokenising the same data and holds {}",
                          lock.path().string()));
    lock.lock();
  }
  if (auto file = TokenFile::open(path, embedding_rows)) return *std::move(file);
  remove_abandoned_builds(path);
  return build_at(path, embedding_rows, build);
}

// The mapping outlives the file, so the folder can go as soon as the file is open.
class PrivateFolder {
 public:
  PrivateFolder() : path_(environment("TMPDIR").value_or("/tmp") + "/ringtune-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      const std::string cause = system_error_text();
      fail("cannot create {}: {}. Set RINGTUNE_CACHE to a folder that you can write.", path_, cause);
    }
  }
  ~PrivateFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;

  Path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

TokenFile cached_token_file(const std::string& key, int64_t embedding_rows, const TokenFileBuilder& build) {
  try {
    return from_shared_cache(key, embedding_rows, build);
  } catch (const Error& error) {
    if (error.status() != ExitStatus::kFailed) throw;
    log::warn(
        fmt::format("the tokens go to a temporary file, since their cache cannot be used ({}). To keep them "
                    "between runs, set RINGTUNE_CACHE to a folder that you can write.",
                    error.what()));
  }
  const PrivateFolder folder;
  return build_at(folder.path() / "data.tokens", embedding_rows, build);
}

}  // namespace ringtune
