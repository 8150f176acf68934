#include "core/tensor_files/result_writer.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/units.h"
#include "core/tensor_files/model_writer.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

void remove_file(const Path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error)
    fail("cannot remove {}, a file of an earlier save: {}. Remove it and save again.", path.string(),
         error.message());
}

void spare_if_users(const Path& path) {
  if (is_users_file(path))
    fail("{} is not as ringtune wrote it, so it is not replaced. Move it away.", path.string());
}

}  // namespace

// The name is fixed, so that the next save clears away one that was killed.
ResultWriter::ResultWriter(const Path& folder, int64_t weight_bytes)
    : FolderWriter(folder),
      waiting_(folder / kWaitingFolder),
      advice_(fmt::format("The weights need {} of free space: make room, or choose another folder. Any "
                          "weights saved earlier in {} are unchanged.",
                          format_bytes(weight_bytes), folder.string())) {
  spare_if_users(waiting_);
  std::error_code error;
  fs::remove_all(waiting_, error);
  fs::create_directories(waiting_, error);
  if (error)
    fail("cannot write to {}: {}. Check its permissions and its free space.", folder.string(),
         error.message());
}

ResultWriter::~ResultWriter() {
  std::error_code ignored;
  fs::remove_all(waiting_, ignored);
}

void ResultWriter::add(const std::string& name, const Fill& fill) {
  checksums_.emplace(name, write_through(waiting_ / name, fill, advice_).sha256);
  names_.push_back(name);
}

void ResultWriter::publish(const std::function<bool(const std::string&)>& belongs_to_a_save) const {
  for (const std::string& name : names_) spare_if_users(folder() / name);
  spare_if_users(folder() / kChecksumFile);
  add_checksums(folder(), checksums_);
  // The index goes first and comes back after the shards, so that it never lists those of two saves.
  if (std::ranges::count(names_, kShardIndexFile) > 0) remove_file(folder() / kShardIndexFile);
  for (const std::string& name : names_) replace_file(waiting_ / name, folder() / name);
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder(), unreadable)) {
    const std::string name = entry.path().filename();
    if (belongs_to_a_save(name) && std::ranges::count(names_, name) == 0 && is_own_file(entry.path()))
      remove_file(entry.path());
  }
  set_checksums(folder(), checksums_);
}

}  // namespace ringtune
