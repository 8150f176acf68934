#include "core/checkpoint/manifest.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "core/support/digest.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormatVersion = 1;
constexpr const char* kOwnChecksum = "sha256";

template <class... Args>
[[noreturn]] void damaged(fmt::format_string<Args...> message, Args&&... args) {
  throw Damage(fmt::format(message, std::forward<Args>(args)...));
}

// Every format version keeps this, so that a flipped byte is never taken for a later version.
Json checked_content(const Path& path) {
  if (!is_there(path)) damaged("it has no {}, so it was never finished", kManifestFile);
  Json content;
  try {
    content = read_json_object(path);
  } catch (const Error&) {
    read_file(path);  // throws if it cannot be read, which is no damage
    damaged("its {} is cut off or garbled", kManifestFile);
  }
  const Json checksum = content.value(kOwnChecksum, Json());
  content.erase(kOwnChecksum);
  if (checksum == digest_of_text(content.dump())) return content;
  const Json version = content.value("format_version", Json());
  damaged(
      "its {} does not match its own checksum{}", kManifestFile,
      version.is_number() && version != kFormatVersion ? ", and names format version " + version.dump() : "");
}

bool stays_inside(const Path& name) { return name.is_relative() && std::ranges::count(name, "..") == 0; }

void verify_file(const Path& folder, const std::string& name, const Manifest::Entry& entry) {
  if (!is_there(folder / name)) damaged("{} is missing", name);
  const int64_t bytes = File(folder / name, O_RDONLY).size();
  if (bytes != entry.bytes)
    damaged("{} {}: it has {} bytes of {}", name, bytes < entry.bytes ? "is cut off" : "has grown", bytes,
            entry.bytes);
  if (digest_of_file(folder / name) != entry.sha256) damaged("{} does not match its checksum", name);
}

std::string as_text(const Manifest& manifest) {
  Json content{{"format_version", kFormatVersion}, {"sequence", manifest.sequence}};
  for (const auto& [name, entry] : manifest.files)
    content["files"][name] = {{"bytes", entry.bytes}, {"sha256", entry.sha256}};
  const std::string checksum = digest_of_text(content.dump());
  content[kOwnChecksum] = checksum;
  return content.dump(2) + "\n";
}

// Syncs the folder, so that its file names outlast a power cut too. Some storage cannot.
void flush_folder(const Path& folder) { fsync(File(folder, O_RDONLY).descriptor()); }

}  // namespace

Manifest read_manifest(const Path& folder) {
  const JsonFields fields(checked_content(folder / kManifestFile), folder / kManifestFile);
  if (fields.require<int64_t>("format_version") != kFormatVersion)
    fields.reject_value("format_version", "1: a later ringtune wrote it, so upgrade this one");
  Manifest manifest{.sequence = fields.require<int64_t>("sequence")};
  const JsonFields files = fields.child("files");
  for (const auto& [name, unused] : files.json().items()) {
    if (!stays_inside(name)) damaged("its {} names a file outside the folder", kManifestFile);
    const JsonFields entry = files.child(name);
    manifest.files[name] = {entry.require<int64_t>("bytes"), entry.require<std::string>("sha256")};
  }
  return manifest;
}

void verify_checkpoint(const Path& folder) {
  const Manifest manifest = read_manifest(folder);
  for (const auto& [name, entry] : manifest.files) verify_file(folder, name, entry);
}

void renumber_checkpoint(const Path& folder, int64_t sequence) {
  write_file(folder / kManifestFile, as_text({sequence, read_manifest(folder).files}));
}

bool is_there(const Path& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR)
    fail("cannot look at {}: {}. Check the storage, and start again.", path.string(), system_error_text());
  return false;
}

CheckpointWriter::CheckpointWriter(Path folder, int64_t sequence, std::string advice)
    : FolderWriter(std::move(folder)), manifest_{.sequence = sequence}, advice_(std::move(advice)) {}

void CheckpointWriter::add(const std::string& name, const Fill& fill) {
  const Path path = folder() / name;
  if (std::error_code failure; !fs::create_directories(path.parent_path(), failure) && failure)
    fail("cannot make {}: {}. {}", path.parent_path().string(), failure.message(), advice_);
  const Written written = write_through(path, fill, advice_);
  manifest_.files[name] = {written.bytes, written.sha256};
}

void CheckpointWriter::seal() {
  write_through(folder() / kManifestFile, [&](const Write& write) { write(as_text(manifest_)); }, advice_);
  flush_folder(folder());
  flush_folder(folder().parent_path());
  try {
    verify_checkpoint(folder());
  } catch (const Damage& damage) {
    fail("{} does not read back as it was written: {}. The storage is faulty, or full. {}", folder().string(),
         damage.what(), advice_);
  }
}

}  // namespace ringtune
