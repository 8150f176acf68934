#include "launcher/job/job_data.h"

#include <numeric>

#include "core/data/eos.h"
#include "core/data/read/data_faults.h"
#include "core/data/store/split.h"
#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/evaluation_options.h"
#include "core/options/model_options.h"
#include "core/support/units.h"
#include "core/support/words.h"
#include "distributed/placement/placement.h"
#include "launcher/job/data_role.h"

namespace ringtune {
namespace {

TextModel text_model_of(const Job& job) {
  TextModel model = job.tokenizer.text_model(*job.config, job.model->traits());
  model.source_frame = job.source_frame;
  model.target_frame = job.target_frame;
  model.has_random_weights = job.options.model().random_init;
  return model;
}

// Restores how training formatted its prompts, so that the trained model gets them in the same way.
void recall_training(Job& job) {
  if (!job.record) return;
  if (job.options.data().eos_token.empty()) job.eos_id = job.record->eos_id;
  job.prompts = job.record->prompts.value_or(PromptStyle());
  // The record may not say, but only training on chats saves a template file that the base model lacks.
  constexpr const char* kTemplate = "chat_template.jinja";
  if (std::error_code absent; !job.record->prompts && job.saved_adapter &&
                              exists(Path(job.options.model().adapter) / kTemplate, absent) &&
                              !job.files.has(kTemplate))
    job.prompts.form = PromptStyle::Form::kChat;
}

PreparedData read_rows(Job& job, DataRole role, bool keeps_answers, std::string_view title) {
  const DataRequest request{role, job.task_type->rows, keeps_answers,
                            role == DataRole::kTrain ? PromptStyle() : job.prompts};
  PreparedData data = prepare_data(job.options.data(), request, text_model_of(job), usable_cores());
  if (job.eos_id < 0) job.eos_id = data.eos_id;
  if (job.chat_template.empty()) job.chat_template = data.chat_template;
  job.fingerprint += data.fingerprint.substr(0, 12);
  if (!is_single_prompt(job.options.data(), role))
    job.notes.push_back(fmt::format("{}: {}", title, data.description));
  job.warnings.insert(job.warnings.end(), data.warnings.begin(), data.warnings.end());
  return data;
}

// A fault in the training files is reported together with any in the evaluation files.
PreparedData read_main_rows(Job& job, DataRole role, bool keeps_answers) {
  PreparedData data;
  const std::string fault = fault_in([&] { data = read_rows(job, role, keeps_answers, "Data"); });
  if (fault.empty()) return data;
  std::string other;
  if (job.trains() && !job.options.data().eval_file.empty())
    other =
        fault_in([&] { read_rows(job, DataRole::kEvaluate, /*keeps_answers=*/false, "Evaluation data"); });
  reject("{}{}", fault, other.empty() || other == fault ? "" : "\nAlso, " + other);
}

void split_off_evaluation_rows(Job& job, const PreparedData& main) {
  const Split split =
      hold_out(main.dataset, job.options.evaluation().eval_split, job.options.batch().seed_of_rows(),
               job.data.stratum_of_label, is_preference(job.task_type->rows.format));
  job.data = job.task->with_labels(split.train, main.labels);
  job.eval_data = job.task->with_labels(split.eval, main.labels);
  job.notes.push_back(fmt::format(
      "Held out: {} of the {} rows{}", split.eval.size(), main.dataset.size(),
      split.left_out > 0 ? fmt::format("; {} that overlap them are used for neither", split.left_out) : ""));
}

void read_evaluation_rows(Job& job, bool scores_answers) {
  const PreparedData held = read_rows(job, DataRole::kEvaluate, scores_answers, "Evaluation data");
  job.eval_data = job.task->with_labels(held.dataset, held.labels);
  if (const int64_t shared = count_shared_rows(job.data.rows, held.dataset); shared > 0) {
    job.warnings.push_back(
        fmt::format("{} of the {} evaluation rows are training rows too, which flatters the metrics.", shared,
                    held.dataset.size()));
  }
}

// Rows to evaluate on are cut in the same way, since nothing else has brought them within max_length.
void pack_rows(Job& job) {
  const DataOptions& options = job.options.data();
  if (!options.max_length) reject("packing fills packs of max_length tokens. Set max_length.");
  const int64_t length = *options.max_length;
  const bool wraps = options.packing_strategy == PackingStrategy::kWrapped;
  for (TaskData* data : {&job.data, &job.eval_data}) {
    if (!options.recuts_rows() || data->size() == 0) continue;
    const std::string key = fmt::format(
        "{} {} {} {} {} {}", job.fingerprint, job.options.evaluation().eval_split,
        job.options.batch().seed_of_rows(), data == &job.data, data->size(), data->rows.total_tokens());
    data->rows = (wraps ? wrap_rows : split_rows)(data->rows, length, key);
  }
  if (!job.trains()) return;
  if (!wraps) job.packs = std::make_shared<const Packs>(best_fit_packs(job.data.rows, length));
  const int64_t count = job.packs ? std::ssize(*job.packs) : job.data.size();
  job.notes.push_back(fmt::format(
      "Packing: {} of {} tokens, {:.0f}% full", count_of(count, "pack"), length,
      100 * static_cast<double>(job.data.rows.total_tokens()) / static_cast<double>(count * length)));
}

void require_prompts(const TaskData& data) {
  for (int64_t index = 0; index < data.size(); ++index) {
    if (const Row row = data.row(index); row.sequences.size() == 1 && row.prompt_tokens == 0) {
      reject(
          "ROUGE needs a prompt to generate from, and row {} of those kept has none: it is a plain text, or "
          "truncation cut its prompt away. Use prompts and completions within max_length, or leave out "
          "predict_with_generate and the ROUGE metric.",
          row.index + 1);
    }
  }
}

}  // namespace

bool wants_generated_text(const Job& job) {
  const FrozenOptions& options = job.options;
  if (!job.task_type->generates_text || is_preference(job.task_type->rows.format) ||
      job.kind == JobKind::kMerge)
    return false;
  if (job.kind == JobKind::kPredict) return true;
  if (options.data().eval_file.empty() && options.evaluation().eval_split == 0) return false;
  const std::string metric = ascii_lower(options.evaluation().metric_for_best_model);
  const bool judges_answers = std::ranges::any_of(std::array{"rouge", "bleu", "chrf"}, [&](const char* name) {
    return metric.find(name) != std::string::npos;
  });
  const bool by_default = job.trains() ? judges_answers : job.task_type->is_scored_by_generating;
  return options.evaluation().predict_with_generate.value_or(by_default);
}

void read_data(Job& job) {
  const FrozenOptions& options = job.options;
  if (!job.trains()) recall_training(job);
  if (const std::string& system = options.data().system_prompt; !system.empty()) {
    if (job.trains())
      reject("system_prompt is for using a model. To train with one, give the rows a column \"system\".");
    job.prompts.system_prompt = system;
  }
  if (job.kind == JobKind::kMerge) {
    const auto choice = choose_eos(options.data(), text_model_of(job), job.task_type->rows.format);
    if (choice && job.eos_id < 0) job.eos_id = resolve_eos(*choice, job.tokenizer.load()).id;
    return;
  }

  const DataRole role = main_role(options.evaluation(), job.kind);
  const bool scores_answers = job.kind != JobKind::kPredict && wants_generated_text(job);
  const bool is_evaluated = role == DataRole::kEvaluate || options.evaluation().eval_split > 0;
  const PreparedData main = read_main_rows(job, role, scores_answers && is_evaluated);
  job.task->take_labels(main.labels, job.notes);
  if (job.trains()) job.prompts = main.prompts;
  (role == DataRole::kEvaluate ? job.eval_data : job.data) = job.task->with_labels(main.dataset, main.labels);

  if (role == DataRole::kTrain && options.evaluation().eval_split > 0) {
    split_off_evaluation_rows(job, main);
    if (!job.trains()) job.data = {};
  } else if (job.trains() && !options.data().eval_file.empty()) {
    read_evaluation_rows(job, scores_answers);
  }
  if (const auto most = options.data().max_eval_samples; most && *most < job.eval_data.size()) {
    std::vector<int64_t> first(*most);
    std::iota(first.begin(), first.end(), 0);
    job.eval_data.rows = job.eval_data.rows.subset(first);
  }
  if (options.data().packing && job.kind != JobKind::kPredict) pack_rows(job);
  if (scores_answers) require_prompts(job.eval_data);
}

PromptEncoder prompt_encoder(const Job& job) {
  return {
      job.options.data(), {DataRole::kPredict, job.task_type->rows, false, job.prompts}, text_model_of(job)};
}

}  // namespace ringtune
