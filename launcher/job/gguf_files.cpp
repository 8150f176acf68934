#include "launcher/job/gguf_files.h"

#include <ATen/ops/tensor.h>

#include "core/checkpoint/output_folder.h"
#include "core/data/chat_source.h"
#include "core/generate/taught_config.h"
#include "core/support/log.h"
#include "core/weights/plain_model.h"
#include "core/weights/weight_names.h"
#include "launcher/job/job_generation.h"
#include "models/gguf/tensors.h"
#include "models/gguf/vocabulary.h"

namespace ringtune {
namespace {

// Tensors whose values are found only as they are written, so that one at a time is in memory.
class Contents {
 public:
  void add(std::string name, std::vector<int64_t> shape, DType dtype, std::function<Tensor()> value) {
    using enum GgufTensor::Type;
    const GgufTensor::Type narrow = dtype == DType::kFloat16 ? kFloat16 : kBfloat16;
    tensors_.push_back({std::move(name), std::move(shape), dtype == DType::kFloat32 ? kFloat32 : narrow});
    values_.emplace_back(dtype, std::move(value));
  }

  void save(FolderWriter& writer, const char* name, const GgufKeys& keys) const {
    Tensor held;
    writer.add(name, [&](const FolderWriter::Write& write) {
      write_gguf(write, keys, tensors_, [&](size_t index) {
        held.reset();
        held = in_dtype(values_[index].second(), tensors_[index].name, values_[index].first);
        return std::string_view(static_cast<const char*>(held.const_data_ptr()), held.nbytes());
      });
    });
  }

 private:
  std::vector<GgufTensor> tensors_;
  std::vector<std::pair<DType, std::function<Tensor()>>> values_;
};

GgufArchitecture architecture_of(const Job& job) {
  if (!job.task_type->generates_text)
    reject("format: only language models are written as GGUF, and this one is for {}. Leave the option out.",
           job.task_type->purpose);
  GgufArchitecture architecture(*job.model);
  std::ranges::for_each(architecture.notes, log::note);
  return architecture;
}

ChatSource chat_source_of(const Job& job) {
  return find_chat_source(job.options.data(), job.tokenizer.text_model(*job.config, job.model->traits()));
}

// The EOS that training taught comes first.
std::vector<TokenId> stop_ids(const Job& job) {
  std::vector<TokenId> ids;
  if (job.eos_id >= 0) ids.push_back(job.eos_id);
  for (const Json& id : taught_generation_config(generating_model(job)).value("eos_token_id", Json())) {
    if (id.is_number_integer() && id != job.eos_id) ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void add_special_tokens(const Job& job, const Tokenizer& tokenizer, GgufKeys& keys) {
  ChatSource chat = chat_source_of(job);
  if (!chat.text.empty()) keys["tokenizer.chat_template"] = chat.text;
  // A template's eos_token is the first of these three, and generation ends at any.
  std::vector<TokenId> stops = stop_ids(job);
  if (const auto named = tokenizer.id_of(chat.special_tokens["eos_token"])) {
    std::erase(stops, *named);
    stops.insert(stops.begin(), *named);
  }
  constexpr std::array kStops{"eos", "eot", "eom"};
  for (size_t index = 0; index < std::min(stops.size(), kStops.size()); ++index)
    keys[fmt::format("tokenizer.ggml.{}_token_id", kStops.at(index))] = int64_t{stops[index]};
  keys.emplace(
      "tokenizer.ggml.bos_token_id",
      int64_t{tokenizer.id_of(chat.special_tokens["bos_token"]).value_or(stops.empty() ? 0 : stops.front())});
}

// A Modelfile has no way to escape its quotes.
std::string instruction(std::string_view name, const std::string& text) {
  if (text.find(R"(""")") == std::string::npos && !text.starts_with('"') && !text.ends_with('"'))
    return fmt::format("{} \"\"\"{}\"\"\"\n", name, text);
  log::warn(fmt::format("the Modelfile leaves out {}, since it could not hold that text's quotes.", name));
  return "";
}

std::string ollama_settings(const Job& job, const Tokenizer& tokenizer) {
  const bool takes_chats = job.record && job.record->prompts ? job.prompts.form == PromptStyle::Form::kChat
                                                             : !chat_source_of(job).text.empty();
  std::string text = takes_chats ? "" : instruction("TEMPLATE", "{{ .Prompt }}");
  if (!job.prompts.system_prompt.empty()) text += instruction("SYSTEM", job.prompts.system_prompt);
  for (const TokenId id : stop_ids(job)) {
    if (const auto token = tokenizer.token_of(id)) text += instruction("PARAMETER stop", *token);
  }
  return text;
}

}  // namespace

void save_as_gguf(FolderWriter& writer, const FileBackedModel& model, DType dtype) {
  const Job& job = model.job();
  const GgufArchitecture architecture = architecture_of(job);
  const Tokenizer tokenizer = job.tokenizer.load();
  GgufKeys keys = gguf_vocabulary(tokenizer, JsonFields(job.tokenizer.by_name().at("tokenizer.json")),
                                  job.model->traits().vocabulary, architecture.name);
  keys.insert(architecture.keys.begin(), architecture.keys.end());
  add_special_tokens(job, tokenizer, keys);
  const std::map<DType, int64_t> file_types{
      {DType::kFloat32, 0}, {DType::kFloat16, 1}, {DType::kBfloat16, 32}};
  keys["general.file_type"] = file_types.at(dtype);

  Contents contents;
  for (const auto& [name, factors] : architecture.rope_factors)
    contents.add(name, {std::ssize(factors)}, DType::kFloat32,
                 [values = factors] { return at::tensor(values); });
  const bool has_own_head = !architecture.config.tied || !ties_hold(architecture.layers);
  for (const ConvertedTensor& tensor : gguf_tensors(architecture, has_own_head)) {
    contents.add(tensor.name, tensor.shape, tensor.needs_float32 ? DType::kFloat32 : dtype, [&model, tensor] {
      const Tensor value = model.merged(*tensor.source);
      return tensor.from(tensor.needs_float32 ? value.to(at::kFloat) : value);
    });
  }
  contents.save(writer, kGgufModelFile, keys);
  writer.add_text(kOllamaFile, fmt::format("FROM ./{}\n{}", kGgufModelFile, ollama_settings(job, tokenizer)));
}

void save_as_gguf_adapter(FolderWriter& writer, const FileBackedModel& model, DType dtype) {
  const Job& job = model.job();
  const GgufArchitecture architecture = architecture_of(job);
  const auto refuse = [](const std::string& module) {
    reject("format: this adapter changes {} in a way that an adapter in GGUF cannot. Use --format gguf.",
           module);
  };
  std::map<const Weight*, Lora::Factors> adapted;
  for (const Linear& linear : architecture.layers.linears) {
    if (linear.experts > 0 && !linear.lora.empty()) refuse("the experts");
    for (const Projection& projection : linear.projections) {
      if (const auto factors = linear.lora.factors_of(projection.module))
        adapted.emplace(projection.matrix, *factors);
    }
  }
  if (!job.model->lm_head().lora.empty()) refuse("lm_head");
  for (const Weight& weight : architecture.layers.weights) {
    if (weight.trained != nullptr || weight.trained_rows != nullptr || weight.grown_rows != 0)
      refuse(module_of(weight));
  }

  Contents contents;
  for (const ConvertedTensor& tensor : gguf_tensors(architecture, /*has_own_head=*/false)) {
    if (!adapted.contains(tensor.source)) continue;
    if (tensor.shape.size() != 2) refuse(module_of(*tensor.source));
    const Lora::Factors& factors = adapted.at(tensor.source);
    contents.add(tensor.name + ".lora_a", factors.a.shape, dtype,
                 [&factors, tensor] { return tensor.with_columns(factors.a.master); });
    contents.add(tensor.name + ".lora_b", factors.b.shape, dtype,
                 [&factors, tensor] { return tensor.with_rows(factors.b.master).mul(factors.scale); });
  }
  // An alpha of 0 means a scale of 1. Each B has its own scale in it.
  contents.save(writer, kGgufAdapterFile,
                {{"general.architecture", architecture.name},
                 {"general.type", "adapter"},
                 {"adapter.type", "lora"},
                 {"adapter.lora.alpha", 0.0}});
  writer.add_text(kOllamaFile,
                  fmt::format("# Name the base model's GGUF file here.\nFROM ./base.gguf\nADAPTER ./{}\n{}",
                              kGgufAdapterFile, ollama_settings(job, job.tokenizer.load())));
}

}  // namespace ringtune
