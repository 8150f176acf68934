#pragma once

#include <map>

#include "core/support/folder_writer.h"

// A checkpoint's folder is whole when its manifest, which is written last, matches every file. That takes no
// rename, append or seek. docs/checkpoints.md has the format.
namespace ringtune {

inline constexpr const char* kManifestFile = "manifest.json";

struct Manifest {
  struct Entry {
    int64_t bytes = 0;
    std::string sha256;
  };

  // The place of the checkpoint among those written to its output_dir. After a return to an earlier step, the
  // highest step is not the newest.
  int64_t sequence = 0;
  std::map<std::string, Entry> files;  // by their paths within the folder
};

// What is wrong with a checkpoint.
class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws Damage, and rejects a manifest of a later format.
Manifest read_manifest(const Path& folder);
// Like read_manifest(), but also checks every file against the manifest.
void verify_checkpoint(const Path& folder);
void renumber_checkpoint(const Path& folder, int64_t sequence);

// Whether the path exists. Fails if the storage cannot say.
bool is_there(const Path& path);

// Takes the checksums of what it is given, so that verifying finds what the storage made of it.
class CheckpointWriter final : public FolderWriter {
 public:
  // A failure to write ends with `advice`.
  CheckpointWriter(Path folder, int64_t sequence, std::string advice);

  void add(const std::string& name, const Fill& fill) override;
  // Writes the manifest, and reads all back.
  void seal();

 private:
  Manifest manifest_;
  std::string advice_;
};

}  // namespace ringtune
