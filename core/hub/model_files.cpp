#include "core/hub/model_files.h"

#include <algorithm>

#include "core/hub/model_repo.h"
#include "core/hub/names.h"
#include "core/support/environment.h"
#include "core/support/error.h"
#include "core/support/words.h"

namespace ringtune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGgufAdvice =
    "It is a GGUF model, which ringtune cannot train. Use the model that it was made from, or convert it "
    "with transformers: AutoModelForCausalLM.from_pretrained(FOLDER, "
    "gguf_file=FILE).save_pretrained(NEW_FOLDER).";

void check_file_name(const std::string& model, const std::string& file) {
  if (!is_inner_path(file)) reject("{}: \"{}\" is not the name of a file inside the model.", model, file);
}

}  // namespace

ModelFiles::ModelFiles(const std::string& name_or_path, const std::string& revision,
                       const std::string& cache_dir)
    : name_(expand_home(name_or_path)) {
  std::error_code error;
  const fs::file_status status = fs::status(name_, error);
  if (fs::is_directory(status)) return;
  if (fs::exists(status)) {
    reject(
        "{} is a file, but a model is a folder. {}", name_,
        name_.ends_with(".gguf") ? kGgufAdvice : "Give the folder that holds config.json and the weights.");
  }
  if (error == std::errc::permission_denied && !is_repo_name(name_)) {
    reject("cannot read the model folder {}: {}. Check its permissions.", name_, error.message());
  }
  if (!is_repo_name(name_)) {
    reject(
        "the model folder \"{}\" does not exist. Give a folder that holds config.json, or a Hub name of the "
        "form owner/model.",
        name_);
  }
  const std::string wanted = revision.empty() ? "main" : revision;
  if (!is_inner_path(wanted))
    reject("\"{}\" cannot be a revision of {}. Give a branch, a tag or a commit.", wanted, name_);
  repo_ = std::make_shared<ModelRepo>(name_, wanted, cache_dir);
  commit_ = repo_->commit();
}

const std::string& ModelFiles::name() const { return name_; }

const std::string& ModelFiles::commit() const { return commit_; }

std::optional<Path> ModelFiles::find(const std::string& file) const {
  check_file_name(name_, file);
  return repo_ ? repo_->find(file) : find_in_folder(file);
}

Path ModelFiles::require(const std::string& file) const {
  check_file_name(name_, file);
  if (const std::optional<Path> path = repo_ ? repo_->insist_on(file) : find_in_folder(file)) return *path;
  if ((file == "config.json" || file == "model.safetensors") && holds_gguf()) {
    reject("{} has no {}. {}", name_, file, kGgufAdvice);
  }
  if (file == "config.json" && has("adapter_config.json")) {
    reject(
        "{} is an adapter, not a model. {}", name_,
        repo_ ? fmt::format("Fetch it with `hf download {} --local-dir FOLDER`, and pass --adapter FOLDER in "
                            "place of --model_name_or_path.",
                            name_)
              : "Pass it as --adapter in place of --model_name_or_path: it names its own base model.");
  }
  if (repo_)
    reject("{} has no {} at commit {:.7}. Check the model's name and revision.", name_, file, commit_);
  reject("the folder {} has no {}. Check that it is the model's own folder, and that all of it was copied.",
         name_, file);
}

bool ModelFiles::has(const std::string& file) const {
  check_file_name(name_, file);
  return repo_ ? repo_->has(file) : find_in_folder(file).has_value();
}

std::optional<Path> ModelFiles::find_in_folder(const std::string& file) const {
  Path path = Path(name_) / file;
  std::error_code error;
  if (fs::is_regular_file(path, error)) return path;
  if (error == std::errc::permission_denied) {
    reject("cannot read {}: {}. Check the folder's permissions.", path.string(), error.message());
  }
  if (fs::is_symlink(path, error)) {
    reject(
        "{} is a link that leads to no file. If the folder came from a Hugging Face cache, copy it again "
        "with `cp -rL`.",
        path.string());
  }
  return std::nullopt;
}

bool ModelFiles::holds_gguf() const {
  // GGUF files have no fixed names to ask the Hub for, but their repositories say it in theirs.
  if (repo_) return ascii_lower(name_).find("gguf") != std::string::npos;
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(name_, ignored), [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".gguf";
  });
}

}  // namespace ringtune
