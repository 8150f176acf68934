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
  TextModel text_model(const JsonFields& config, const Model::Traits& traits) const;

 private:
  std::optional<Path> find(const std::string& name) const;
  void convert_vocabulary(const ModelFiles& source, const JsonFields& config);

  std::map<std::string, Path> files_;
  std::shared_ptr<MemoryFile> converted_;  // the tokenizer.json of a model that has none
};

}  // namespace ringtune
