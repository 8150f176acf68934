#include "core/checkpoint/checkpoint_store.h"

#include <algorithm>

#include "core/checkpoint/manifest.h"
#include "core/checkpoint/output_folder.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/numbers.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";

std::string folder_name_of(int64_t step) { return fmt::format("{}{}", kPrefix, step); }

std::optional<int64_t> step_named_by(const std::string& name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const std::optional<int64_t> step = parse_exactly<int64_t>(name.substr(kPrefix.size()));
  return step && name == folder_name_of(*step) ? step : std::nullopt;
}

int64_t sequence_of(const Path& folder) {
  try {
    return read_manifest(folder).sequence;
  } catch (const Damage&) {
    return -1;
  }
}

bool is_ours(const Path& folder) {
  return is_there(folder / kStateFile) || fs::is_empty(folder) || sequence_of(folder) >= 0;
}

// Whether a save writes a file of this name. A killed save has no manifest that could tell.
bool is_name_in_a_checkpoint(const Path& name) {
  const std::string file = name.filename();
  if (name.has_parent_path() && name.parent_path() != kBestFolder) return false;
  return file == kStateFile || file == kOptimizerFile || file == kMetricsFile ||
         is_result_file(file, Output::kAdapter) || is_result_file(file, Output::kModel);
}

// The manifest is removed first, so that what a kill leaves is never taken for whole. Of a link, only the
// link is removed.
std::error_code remove_checkpoint(const Path& folder) {
  std::error_code failure;
  if (!fs::is_symlink(folder, failure) && fs::is_directory(folder, failure)) {
    fs::remove(folder / kManifestFile, failure);
    for (const Path& path : std::vector<Path>(fs::directory_iterator(folder, failure), {})) {
      if (path.filename() != kStateFile) fs::remove_all(path, failure);
    }
  }
  fs::remove_all(folder, failure);
  return failure;
}

void discard(const Path& folder) {
  if (const std::error_code failure = remove_checkpoint(folder))
    log::warn(fmt::format("cannot remove {}: {}.", folder.string(), failure.message()));
}

}  // namespace

std::vector<CheckpointStore::Entry> CheckpointStore::list() const {
  std::vector<Entry> entries;
  if (!is_there(output_dir_)) return entries;
  // The iterator throws on failure: taking an unreadable folder for an empty one would start the run afresh.
  for (const fs::directory_entry& entry : fs::directory_iterator(output_dir_)) {
    const Path& folder = entry.path();
    const std::optional<int64_t> step = step_named_by(folder.filename());
    if (!step) continue;
    const bool is_own = entry.is_directory() && is_ours(folder);
    entries.push_back(
        {folder, *step, is_own && !damaged_.contains(folder) ? sequence_of(folder) : -1, !is_own});
  }
  std::ranges::sort(entries, std::greater(),
                    [](const Entry& entry) { return std::pair(entry.sequence, entry.step); });
  return entries;
}

std::optional<Path> CheckpointStore::newest_sound() {
  std::optional<Entry> found;
  std::exception_ptr unreadable;
  for (const Entry& entry : list()) {
    // Checkpoints without a manifest sort last, and get a warning only if they would have been chosen.
    if (entry.is_foreign || (found && (entry.sequence >= 0 || entry.step < found->step))) continue;
    try {
      verify_checkpoint(entry.folder);
      found = entry;
    } catch (const Damage& damage) {
      damaged_.insert(entry.folder);
      log::warn(fmt::format("{} is damaged, and is skipped: {}.", entry.folder.string(), damage.what()));
    } catch (const Error& error) {
      unreadable = std::current_exception();
      log::warn(fmt::format("{} is skipped: {}", entry.folder.string(), error.what()));
    }
  }
  // A read error may be temporary, so it is no reason to start afresh.
  if (!found && unreadable) std::rethrow_exception(unreadable);
  return found ? std::optional(found->folder) : std::nullopt;
}

bool CheckpointStore::holds(const Path& path) const {
  std::error_code absent;
  const std::vector<Entry> entries = list();
  for (Path place = fs::weakly_canonical(fs::absolute(path, absent), absent); place.has_relative_path();
       place = place.parent_path()) {
    if (std::ranges::any_of(entries,
                            [&](const Entry& entry) { return fs::equivalent(place, entry.folder, absent); }))
      return true;
  }
  return false;
}

// A damaged checkpoint may still have a sound manifest, and the new number must be above that one too.
int64_t CheckpointStore::next_sequence() const {
  const std::vector<Entry> entries = CheckpointStore(output_dir_).list();
  return entries.empty() ? 1 : std::max<int64_t>(1, entries.front().sequence + 1);
}

void CheckpointStore::make_newest(const Path& folder) const {
  const int64_t next = next_sequence();
  if (read_manifest(folder).sequence + 1 < next) renumber_checkpoint(folder, next);
}

void CheckpointStore::remove_unfinished() const {
  for (const Entry& entry : list()) {
    if (!entry.is_foreign && !is_there(entry.folder / kManifestFile) && !users_part_of(entry.folder))
      discard(entry.folder);
  }
}

Path CheckpointStore::write(int64_t step, const std::string& state,
                            const std::function<void(FolderWriter&)>& fill) {
  Path folder = output_dir_ / folder_name_of(step);
  const int64_t sequence = next_sequence();
  std::string advice = "Make room, or choose another output_dir.";
  const std::vector<Entry> entries = list();
  const auto last = std::ranges::find_if(
      entries, [&](const Entry& entry) { return entry.sequence >= 0 && entry.folder != folder; });
  if (last != entries.end())
    advice = fmt::format("{} is whole: make room, and go on from it with --resume_from_checkpoint auto.",
                         last->folder.string());

  if (const std::optional<Path> theirs = users_part_of(folder))
    fail("ringtune did not write {}, so it saves no checkpoint over it. Move it away.", theirs->string());
  if (const std::error_code failure = remove_checkpoint(folder))
    fail("cannot replace {}: {}. Remove it, and resume.", folder.string(), failure.message());
  damaged_.erase(folder);
  try {
    CheckpointWriter writer(folder, sequence, advice);
    writer.add_text(kStateFile, state);
    fill(writer);
    writer.seal();
  } catch (...) {
    discard(folder);
    throw;
  }
  return folder;
}

void CheckpointStore::keep_only(int64_t count, std::optional<int64_t> spared_step) {
  for (const Entry& entry : list()) {
    if (entry.is_foreign || count-- > 0 || entry.step == spared_step) continue;
    const std::optional<Path> theirs = users_part_of(entry.folder);
    if (!theirs) {
      discard(entry.folder);
    } else if (spared_.insert(entry.folder).second) {
      log::note(fmt::format("{} stays, because ringtune did not write {}.", entry.folder.string(),
                            theirs->string()));
    }
  }
}

std::optional<Path> users_part_of(const Path& checkpoint) {
  if (!is_there(checkpoint)) return std::nullopt;
  if (!fs::is_directory(checkpoint) || !is_ours(checkpoint)) return checkpoint;
  // Removing a link loses nothing.
  if (fs::is_symlink(checkpoint)) return std::nullopt;
  const std::optional<Manifest> manifest =
      sequence_of(checkpoint) < 0 ? std::nullopt : std::optional(read_manifest(checkpoint));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(checkpoint)) {
    const std::string name = entry.path().lexically_relative(checkpoint);
    if (entry.is_directory() || name.starts_with(kManifestFile)) continue;
    if (manifest ? !manifest->files.contains(name) : !is_name_in_a_checkpoint(name)) return entry.path();
  }
  return std::nullopt;
}

void require_sound_checkpoint(const Path& folder) {
  const std::string name = folder.string();
  if (std::error_code absent; !fs::is_directory(folder, absent))
    reject("resume_from_checkpoint: there is no folder {}. Name a checkpoint-N folder, or use auto.", name);
  if (!is_ours(folder)) {
    const std::vector<CheckpointStore::Entry> inside = CheckpointStore(folder).list();
    if (!inside.empty() && !inside.front().is_foreign)
      reject(
          "resume_from_checkpoint: {} is no checkpoint, but holds some. Name one, such as {}, or use auto.",
          name, inside.front().folder.string());
    reject(
        "resume_from_checkpoint: {} is not a checkpoint that ringtune wrote. To go on from its weights with "
        "a fresh optimiser, pass it as adapter, or as model_name_or_path if it is a whole model.",
        name);
  }
  try {
    verify_checkpoint(folder);
  } catch (const Damage& damage) {
    reject(
        "resume_from_checkpoint: {} is damaged: {}. Name an earlier one, or use auto to take the newest "
        "sound one.",
        name, damage.what());
  }
}

}  // namespace ringtune
