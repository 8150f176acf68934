#pragma once

#include <map>
#include <memory>

#include "core/data/prepare.h"
#include "core/hub/model_files.h"
#include "core/layers/model.h"
#include "core/support/memory_file.h"

namespace ringtune {

class JsonFields;

// The files of the tokenizer that a job uses, by name.
class TokenizerFiles {
 public:
  // An adapter's own tokenizer wins: it may have another EOS than the base model's.
  TokenizerFiles(const ModelFiles& model, const JsonFields& config, const std::string& adapter);

  const std::map<std::string, Path>& by_name() const { return files_; }
  Tokenizer load() const { return Tokenizer(files_.at("tokenizer.json"), find("tokenizer_config.json")); }
  // From now on the files have these as special tokens. Returns the ids of those that they had not at all.
  std::vector<int64_t> add_special_tokens(const std::vector<std::string>& tokens);
  // What tokenizer_config.json holds, if there is one.
  JsonFields settings() const;
  void change_settings(const std::map<std::string, std::string>& changes);
  TextModel text_model(const JsonFields& config, const Model::Traits& traits) const;

 private:
  std::optional<Path> find(const std::string& name) const;
  void write(const std::string& name, const std::string& text);
  void split_as_t5_does();
  void convert_vocabulary(const ModelFiles& source, const JsonFields& config);

  std::map<std::string, Path> files_;
  std::vector<std::shared_ptr<MemoryFile>> written_;  // those that are not the model's own
};

}  // namespace ringtune
