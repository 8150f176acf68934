#include "core/checkpoint/folder_lease.h"

#include <fcntl.h>
#include <unistd.h>

#include <condition_variable>
#include <sstream>

#include "core/support/activity.h"
#include "core/support/digest.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/own_files.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;
using Seconds = std::chrono::duration<double>;

// Long enough for a network file system's caches to show a renewal.
constexpr int kRenewalsToMiss = 4;

Seconds renewal_interval() { return Seconds(environment("RINGTUNE_TEST_SHORT_LEASE") ? 0.25 : 5); }

// Returns an empty text when the file cannot be read.
std::string content_of(const Path& path) {
  try {
    return read_file(path);
  } catch (const Error&) {
    return "";
  }
}

// Identifies the running kernel. Locks are the kernel's, so containers on one machine count as one.
std::string machine_id() {
  const std::string id = content_of("/proc/sys/kernel/random/boot_id");
  return id.empty() ? random_token() : id.substr(0, id.find('\n'));
}

struct Holder {
  explicit Holder(const std::string& text) { std::istringstream(text) >> token >> machine >> host; }

  std::string token;
  std::string machine;
  std::string host;  // empty while the file is being written
};

[[noreturn]] void reject_held(const Path& folder, const std::string& host) {
  reject("output_dir: another run{} is writing to {}. Wait for it, or choose another folder.",
         host.empty() ? "" : ", on " + host + ",", folder.string());
}

}  // namespace

FolderLease::FolderLease(const Path& folder)
    : folder_(folder), file_(folder / kLockFile), token_(random_token()) {
  if (is_users_file(file_))
    reject("output_dir: ringtune did not write {}, and needs that name. Move it away.", file_.string());
  std::error_code failure;
  for (Path place = folder; !place.empty() && !fs::exists(place, failure) && !failure;
       place = place.parent_path())
    made_.push_back(place);
  if (!fs::create_directories(folder, failure) && failure)
    reject("output_dir: cannot make {}: {}. Choose another place.", folder.string(), failure.message());

  lock_ = std::make_unique<File>(folder, O_RDONLY);
  const File::Lock lock = lock_->try_lock();
  if (lock == File::Lock::kHeldByAnother) reject_held(folder, "");
  wait_until_abandoned(lock == File::Lock::kTaken);
  renew();

  renewer_ = std::jthread([this](const std::stop_token& stop) {
    activity::ignore_this_thread();
    std::mutex mutex;
    std::unique_lock held(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(held, stop, renewal_interval(), [&] { return stop.stop_requested(); }) &&
           !other_holder()) {
      try {
        renew();
      } catch (const Error&) {
        continue;  // a full disk is reported by the next save
      }
    }
  });
}

FolderLease::~FolderLease() {
  renewer_ = {};
  if (other_holder()) return;
  unlink(file_.c_str());
  for (const Path& made : made_) rmdir(made.c_str());
}

void FolderLease::wait_until_abandoned(bool has_lock) const {
  if (std::error_code absent; !fs::exists(file_, absent)) return;
  const std::string before = content_of(file_);
  const Holder holder(before);
  // The lock would have shown a live job of this machine.
  if (has_lock && holder.machine == machine_id()) return;

  const Seconds patience = kRenewalsToMiss * renewal_interval();
  log::note(fmt::format("A run{} has been writing to {}. Waiting {:g} s to see whether it still is.",
                        holder.host.empty() ? "" : " on " + holder.host, folder_.string(), patience.count()));
  const activity::ExpectedWait expected;
  constexpr int kLooks = 40;
  for (int look = 0; look < kLooks; ++look) {
    std::this_thread::sleep_for(patience / kLooks);
    if (std::error_code absent; !fs::exists(file_, absent)) return;
    if (content_of(file_) != before) reject_held(folder_, holder.host);
  }
}

std::optional<std::string> FolderLease::other_holder() const {
  // The other job may have come and gone.
  if (std::error_code unknown; is_overdue() && !fs::exists(file_, unknown)) return "another node";
  const Holder holder(content_of(file_));
  if (holder.host.empty() || holder.token == token_) return std::nullopt;
  return holder.host;
}

bool FolderLease::is_overdue() const {
  return std::chrono::steady_clock::now() - tried_renewal_.load() >
         (kRenewalsToMiss - 1) * renewal_interval();
}

void FolderLease::check_if_overdue() const {
  if (is_overdue()) check();
}

void FolderLease::renew() {
  tried_renewal_ = std::chrono::steady_clock::now();
  File file(file_, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(fmt::format("{} {} {} {}\n", token_, machine_id(), host_name(), ++renewals_));
  file.finish();
}

void FolderLease::check() const {
  if (const auto host = other_holder())
    fail(
        "another run, on {}, has taken over {}, so this one writes no more there. Give each job its own "
        "output_dir.",
        *host, folder_.string());
}

void reject_if_locked(const Path& folder) {
  std::error_code absent;
  if (fs::is_directory(folder, absent) && File(folder, O_RDONLY).try_lock() == File::Lock::kHeldByAnother)
    reject_held(folder, "");
}

}  // namespace ringtune
