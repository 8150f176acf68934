#pragma once

#include <optional>
#include <set>
#include <vector>

#include "core/support/folder_writer.h"

namespace ringtune {

// A checkpoint gets this file first and loses it last, so it marks even a broken one as ours.
inline constexpr const char* kStateFile = "ringtune_state.json";
inline constexpr const char* kOptimizerFile = "optimizer.safetensors";
// With load_best_model_at_end, this folder of a checkpoint holds the best weights so far.
inline constexpr const char* kBestFolder = "best";

// The checkpoint-N folders of one output_dir.
class CheckpointStore {
 public:
  struct Entry {
    Path folder;
    int64_t step;
    int64_t sequence;  // -1 unless the manifest is sound
    bool is_foreign;   // another program's
  };

  explicit CheckpointStore(Path output_dir) : output_dir_(std::move(output_dir)) {}

  // Lists the checkpoints, the newest first.
  std::vector<Entry> list() const;
  // Warns of the damaged ones that it passes over.
  std::optional<Path> newest_sound();
  // Whether `path` is one of the checkpoints, or inside one.
  bool holds(const Path& path) const;

  // `fill` adds all files but the state and the manifest. A failure leaves nothing of the new checkpoint.
  Path write(int64_t step, const std::string& state, const std::function<void(FolderWriter&)>& fill);
  // Removes all but the `count` newest; the damaged ones go first. One with a file of the user's stays whole.
  void keep_only(int64_t count, std::optional<int64_t> spared_step = std::nullopt);
  // Removes what killed saves have left.
  void remove_unfinished() const;
  // Marks an older checkpoint as the newest, for a run that goes back to it.
  void make_newest(const Path& folder) const;

 private:
  int64_t next_sequence() const;

  Path output_dir_;
  std::set<Path> damaged_;
  std::set<Path> spared_;  // kept for a user's file, and already reported
};

// The path in a checkpoint's place that ringtune did not write: the whole folder, or one file in it.
std::optional<Path> users_part_of(const Path& checkpoint);

// Rejects a folder that is no checkpoint of ours, or a damaged one.
void require_sound_checkpoint(const Path& folder);

}  // namespace ringtune
