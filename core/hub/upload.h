#pragma once

#include <span>
#include <string>

#include "core/hub/http.h"
#include "core/support/json.h"

namespace ringtune {

struct FileToUpload {
  std::string name;
  Path path;
};

// A model's repository on the Hub, to write to. Every failure is an Error that names the step.
class HubUploader {
 public:
  // Creates the repository and the branch unless they exist. `name` may lack its owner.
  HubUploader(const std::string& name, const std::string& branch, bool is_private);

  const std::string& name() const { return name_; }
  std::string address() const { return settings_.endpoint.origin + "/" + name_; }

  // Adds the files in one commit, so that nobody ever sees some without the others.
  void commit(std::span<const FileToUpload> files, const std::string& message);

 private:
  HttpResponse post(const std::string& path, std::string body, const char* type = "application/json");
  Json answer_of(const HttpResponse& response, std::string_view step) const;
  void create(bool is_private);
  // Sends a file through Git LFS, and returns its line of the commit.
  Json store(const FileToUpload& upload);
  void send(const File& file, const std::string& digest, const JsonFields& action);

  HubSettings settings_;
  HttpClient http_;
  std::string name_;
  std::string branch_;
};

}  // namespace ringtune
