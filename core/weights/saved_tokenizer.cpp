#include "core/weights/saved_tokenizer.h"

#include "core/support/encoding.h"
#include "core/text/tokenizer.h"

namespace ringtune {
namespace {

// It takes tokenizer.json as it is, in transformers 4 and 5.
constexpr const char* kPlainClass = "PreTrainedTokenizerFast";

// The plain class has no special tokens of its own, and in transformers 4 adds an input that only BERT takes.
void describe_for_plain_class(Json& settings, const JsonFields& config, const Path& tokenizer_json) {
  const Tokenizer tokenizer(tokenizer_json);
  for (const std::string name : {"bos_token", "eos_token", "pad_token"}) {
    const Json id = config.json().value(name + "_id", Json());
    if (!id.is_number_unsigned()) continue;
    if (const auto token = tokenizer.token_of(id.get<TokenId>())) settings.emplace(name, *token);
  }
  settings.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
}

// Names the tokenizer's class. Otherwise AutoTokenizer goes by config.json, which an adapter does not have.
void name_class(Json& settings, const JsonFields& config, const Path& tokenizer_json) {
  if (config.get<std::string>("model_type", "") == "bert")
    settings.emplace("model_input_names", Json::array({"input_ids", "token_type_ids", "attention_mask"}));
  Json& name = settings["tokenizer_class"];
  if (name.is_null()) name = config.json().value("tokenizer_class", Json());
  if (name.is_null() && config.get<std::string>("model_type", "") == "bart") name = "BartTokenizer";
  // The second is what transformers 5 saves, and version 4 does not know it.
  if (!name.is_null() && name != "TokenizersBackend") return;
  name = kPlainClass;
  describe_for_plain_class(settings, config, tokenizer_json);
}

}  // namespace

void save_tokenizer(FolderWriter& writer, const std::map<std::string, Path>& files, const JsonFields& config,
                    const std::string& eos_token, const std::string& chat_template) {
  for (const std::string name : kTokenizerFiles) {
    const auto source = files.find(name);
    const bool is_config = name == "tokenizer_config.json";
    if (is_config || (name == "special_tokens_map.json" && source != files.end())) {
      Json settings = source == files.end() ? Json::object() : read_json_object(source->second);
      if (!eos_token.empty()) settings["eos_token"] = eos_token;
      if (is_config) name_class(settings, config, files.at("tokenizer.json"));
      writer.add_text(name, json_text(settings, 2) + "\n");
    } else if (name == "chat_template.jinja" && !chat_template.empty()) {
      writer.add_text(name, chat_template);
    } else if (source != files.end()) {
      writer.add_text(name, read_text_file(source->second));
    }
  }
}

}  // namespace ringtune
