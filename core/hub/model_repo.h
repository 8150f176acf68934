#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "core/hub/repo.h"

namespace ringtune {

// A model or an adapter on the Hub. Its files are asked for by name, and never listed.
class ModelRepo : public HubRepo {
 public:
  ModelRepo(const std::string& name, const std::string& revision, const std::string& cache_dir);

  // When the Hub cannot be asked, these two take an uncached file to be absent. They must: a cache that
  // another program filled does not record what a model lacks.
  bool has(const std::string& file);
  std::optional<Path> find(const std::string& file);
  // Nothing only when the file is certainly absent. Throws when that cannot be known.
  std::optional<Path> insist_on(const std::string& file);

 private:
  enum class Contact { kUntried, kMade, kFailed };

  void make_contact(const std::string& revision, Patience patience);
  void try_contact(const std::string& revision);
  bool can_ask_hub();
  bool cache_knows(const std::string& file) const;
  std::optional<RemoteFile> look_up(const std::string& file);
  std::optional<Path> fetch(const std::string& file);

  Contact contact_ = Contact::kUntried;
  std::set<std::string> not_found_;  // by this process, which asks only once
  std::mutex mutex_;                 // ModelFiles' methods are const, and its copies share this object
};

}  // namespace ringtune
