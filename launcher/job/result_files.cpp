#include "launcher/job/result_files.h"

#include "core/checkpoint/output_folder.h"
#include "core/generate/taught_config.h"
#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/options/output_options.h"
#include "core/options/peft_options.h"
#include "core/options/preference_settings.h"
#include "core/support/units.h"
#include "core/weights/plain_model.h"
#include "core/weights/saved_tokenizer.h"
#include "launcher/job/job_generation.h"

namespace ringtune {

TrainingRecord record_of(const Job& job) {
  const DataOptions& data = job.options.data();
  TrainingRecord record{.load_in_4bit = job.options.peft().load_in_4bit,
                        .bnb_4bit_use_double_quant = job.options.peft().bnb_4bit_use_double_quant,
                        .completion_only_loss = data.completion_only_loss,
                        .assistant_only_loss = data.assistant_only_loss,
                        .max_length = data.max_length,
                        .max_target_length = data.max_target_length,
                        .keep_end = data.truncation == Truncation::kKeepEnd,
                        .data_seed = job.options.batch().seed_of_rows(),
                        .as_chat = data.as_chat,
                        .ignored_labels = data.ignored_labels,
                        .prompt_template = data.prompt_template,
                        .source_prefix = data.source_prefix,
                        .source_lang = data.source_lang,
                        .target_lang = data.target_lang,
                        .prompts = job.task_type->rows.format != RowFormat::kLabelledText
                                       ? std::optional(job.prompts)
                                       : std::nullopt,
                        .eos_id = job.eos_id,
                        .answers = job.answers};
  job.task->add_to_record(record);
  if (job.task->preference_loss() == nullptr) return record;
  record.task = job.task_type->name;
  OrderedJson settings = preference_settings(job.options.all());
  settings.erase("ref_model");
  record.preference_settings = json_text(settings);
  if (job.has_reference() && !job.adapter) {
    const std::string& name = job.options.model().model_name_or_path;
    record.reference_commit = job.files.commit();
    record.reference_model =
        record.reference_commit.empty() ? std::filesystem::absolute(name).string() : name;
  }
  return record;
}

void save_companions(FolderWriter& writer, const Job& job, const TrainingRecord& record) {
  writer.add_text(kRecordFile, record.as_text());
  save_tokenizer(writer, job.tokenizer.by_name(), *job.config, job.options.data().eos_token,
                 job.chat_template);
  for (const char* name : kProcessorFiles) {
    const bool is_plain_wrapper =
        job.model->traits().is_wrapped && (!job.adapter || job.kind == JobKind::kMerge);
    if (const auto path = is_plain_wrapper ? job.files.find(name) : std::nullopt)
      writer.add_text(name, read_file(*path));
  }
  if (job.task_type->generates_text)
    writer.add_text(kGenerationConfigFile,
                    json_text(taught_generation_config(generating_model(job)), 2) + "\n");
}

void save_as_plain_model(FolderWriter& writer, const Job& job, DType dtype,
                         std::span<const CarriedTensor> towers,
                         const std::function<Tensor(const Weight&)>& value_of) {
  Json config = job.config->json();
  config["architectures"] = {job.model->traits().class_name(job.task_type->hub.architecture)};
  job.task->add_to_config(config);
  save_plain_model(writer,
                   {std::move(config), dtype, job.options.output().max_shard_size.value_or(2 * kGiB), towers},
                   job.model->layers(), value_of);
}

}  // namespace ringtune
