#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/support/files.h"

namespace ringtune {

// Makes a folder one job's. A lock on the folder does that where locks work. Since some storage has none, or
// none across nodes, the job also keeps renewing a small file in it, which another job watches.
class FolderLease {
 public:
  // Makes the folder if need be. Rejects one that a live job holds.
  explicit FolderLease(const Path& folder);
  // Removes the folders that it made, if they are still empty.
  ~FolderLease();
  FolderLease(const FolderLease&) = delete;
  FolderLease& operator=(const FolderLease&) = delete;

  // Another job may take the folder while this one is suspended.
  bool is_held() const { return !other_holder(); }
  // Fails if another job has taken the folder.
  void check() const;
  // Like check(), but reads the file only when this job has missed renewals.
  void check_if_overdue() const;

 private:
  void wait_until_abandoned(bool has_lock) const;
  std::optional<std::string> other_holder() const;
  bool is_overdue() const;
  void renew();

  Path folder_;
  Path file_;
  std::string token_;
  std::vector<Path> made_;  // the innermost first
  std::unique_ptr<File> lock_;
  int64_t renewals_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> tried_renewal_;
  std::jthread renewer_;
};

// Rejects a folder whose lock a job holds.
void reject_if_locked(const Path& folder);

}  // namespace ringtune
