#include "launcher/job/resolve.h"

#include <algorithm>

#include "core/batching/batch_sampler.h"
#include "core/checkpoint/earlier_run.h"
#include "core/options/options.h"
#include "core/options/preference_settings.h"
#include "core/options/trl_defaults.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/words.h"
#include "core/tasks/saved_head.h"
#include "core/tasks/task_table.h"
#include "distributed/collectives/together.h"
#include "launcher/job/added_tokens.h"
#include "launcher/job/data_role.h"
#include "launcher/job/hub_inputs.h"
#include "models/families.h"

namespace ringtune {
namespace {

// These settings' defaults may have changed since that run.
void take_from_earlier_run(const EarlierRun& earlier, Options& options) {
  const auto recorded = [&](const char* name) {
    return options.given.contains(name) || options.flagged.contains(name) ? OrderedJson()
                                                                          : earlier.recorded(name);
  };
  for (const auto& [name, length] :
       {std::pair("max_length", &options.max_length), {"max_target_length", &options.max_target_length}}) {
    if (const OrderedJson value = recorded(name); value.is_number_integer()) *length = value.get<int64_t>();
  }
  if (const OrderedJson task = recorded("task");
      task.is_string() && find_task(task.get<std::string>()) != nullptr)
    task.get_to(options.task);
  if (const OrderedJson labels = recorded("labels"); labels.is_array()) labels.get_to(options.labels);
  // The run may have added its template's tokens to those that were asked for.
  std::vector<std::string>& tokens = options.additional_special_tokens;
  if (const OrderedJson all = earlier.recorded("additional_special_tokens");
      all.is_array() && all.size() > tokens.size() &&
      std::equal(tokens.begin(), tokens.end(), all.get<std::vector<std::string>>().begin()))
    all.get_to(tokens);
  // Labels that are now joined or refused were classes of their own.
  if (earlier.has_older_token_rules() && options.labels.empty()) options.labels = earlier.classes();
  // The run has chosen its method, so a recipe need not.
  if (recorded("use_peft") == options.use_peft) options.given.emplace("use_peft");
}

// Given options that contradict the adapter are rejected, except the base model and the dropout.
void take_from_adapter(const AdapterConfig& adapter, Options& options) {
  const AdapterConfig::Settings saved = adapter.settings();
  const auto take = [&]<class T>(const char* name, T& value, const T& its_own) {
    if (options.given.contains(name) && value != its_own)
      reject("{} is {}, but {} has {}. An adapter brings its own settings: leave the option out.", name,
             value, saved.place, its_own);
    value = its_own;
  };
  take("lora_r", options.lora_r, saved.rank);
  take("lora_alpha", options.lora_alpha, saved.alpha);
  take("use_rslora", options.use_rslora, saved.uses_rslora);
  if (!options.given.contains("lora_dropout")) options.lora_dropout = adapter.dropout();
  if (options.model_name_or_path.empty()) options.model_name_or_path = saved.base_model;
  if (options.model_name_or_path == saved.base_model && !options.given.contains("model_revision"))
    options.model_revision = saved.revision.value_or(options.model_revision);

  if (saved.task_type.empty()) return;
  const TaskType* its_task = find_task(saved.task_type);
  if (its_task == nullptr || its_task->hub.peft_task_type != saved.task_type) {
    reject(R"({}: "task_type" is "{}", but must be {}.)", saved.place, saved.task_type, peft_task_types());
  }
  if (options.task != kAutoTask && find_task(options.task)->hub.peft_task_type != saved.task_type) {
    reject(
        "task contradicts {}, whose task_type is {}. Leave the option out, or fold the adapter in with "
        "`ringtune merge` first.",
        saved.place, saved.task_type);
  }
}

// New training on a whole model does not inherit the settings that the model was trained with.
std::optional<TrainingRecord> find_record(const Options& options, bool trains) {
  if (!options.adapter.empty()) return TrainingRecord::read(options.adapter);
  if (trains || options.model_name_or_path.empty()) return std::nullopt;
  return TrainingRecord::read(options.model_name_or_path);
}

void take_from_record(const std::optional<TrainingRecord>& record, bool trains, Options& options) {
  const auto fill_in = [&](const char* name, auto& value, const auto& recorded) {
    if (!options.given.contains(name)) value = recorded;
  };
  // Whatever is not known to have been trained against 4 bits is used as it is.
  if (!trains) fill_in("load_in_4bit", options.load_in_4bit, false);
  if (!record) return;
  fill_in("load_in_4bit", options.load_in_4bit, record->load_in_4bit);
  fill_in("bnb_4bit_use_double_quant", options.bnb_4bit_use_double_quant, record->bnb_4bit_use_double_quant);
  fill_in("completion_only_loss", options.completion_only_loss, record->completion_only_loss);
  fill_in("assistant_only_loss", options.assistant_only_loss, record->assistant_only_loss);
  fill_in("truncation", options.truncation, record->keep_end ? Truncation::kKeepEnd : Truncation::kKeepStart);
  if (!options.max_length) options.max_length = record->max_length;
  if (!options.max_target_length) options.max_target_length = record->max_target_length;
  fill_in("source_prefix", options.source_prefix, record->source_prefix);
  fill_in("source_lang", options.source_lang, record->source_lang);
  fill_in("target_lang", options.target_lang, record->target_lang);
  if (!options.threshold) options.threshold = record->threshold;
  // With this seed, eval_split holds out the rows that training did.
  if (!options.data_seed) fill_in("seed", options.data_seed, record->data_seed);

  // New training takes these from its own rows.
  if (trains) return;
  if (!options.as_chat) options.as_chat = record->as_chat;
  if (options.prompt_column.empty() && options.text_column.empty() && options.messages_column.empty() &&
      !options.flagged.contains("prompt_template"))
    fill_in("prompt_template", options.prompt_template, record->prompt_template);
  if (options.ignored_labels.empty() && !options.flagged.contains("ignored_labels"))
    options.ignored_labels = record->ignored_labels;
}

// All nodes take the commit that rank 0 finds, even if the branch moves meanwhile.
std::string agree_on_revision(Communicator& world, const Options& options) {
  std::string commit;
  as_first_rank(world, [&] {
    commit = ModelFiles(options.model_name_or_path, options.model_revision, options.cache_dir).commit();
  });
  commit = world.broadcast(commit);
  return commit.empty() ? options.model_revision : commit;
}

void take_from_model(const JsonFields& config, const Model::Traits& traits, bool trains, Options& options) {
  if (trains) apply_trl_defaults(options, config.require<std::string>("model_type"), traits.max_positions);
  if (config.has("quantization_config") && options.use_peft && !options.given.contains("load_in_4bit"))
    options.load_in_4bit = true;
}

void take_template_tokens(const ResolvedJob& job, const Model::Traits& traits, Options& options) {
  if (options.chat_template.empty() || traits.kind != ModelKind::kDecoder) return;
  const TokenizerFiles tokenizer(job.tokenizer_files, *job.config, "");
  std::vector<std::string>& tokens = options.additional_special_tokens;
  for (const std::string& token :
       tokens_for_borrowed_template(options, tokenizer, tokenizer.text_model(*job.config, traits))) {
    if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }
}

// Only a mixture of experts has a balance loss.
void take_balance_loss(const Model::Traits& traits, const TaskType& task, Options& options) {
  if (!traits.router_aux_loss_coef) options.router_aux_loss_coef.reset();
  if (!options.router_aux_loss_coef && task.generates_text)
    options.router_aux_loss_coef = traits.router_aux_loss_coef;
}

// Null unless the rows or the weights are those of preference tuning. `recorded` is the weights' own task.
const TaskType* preference_task(std::optional<RowFormat> format, const TaskType* recorded,
                                bool has_sequence_head, JobKind kind) {
  if (recorded != nullptr && !recorded->generates_text &&
      (kind != JobKind::kTrain || format == RowFormat::kPairs))
    return recorded;
  if (!is_preference(format.value_or(RowFormat::kText))) return nullptr;
  if (has_sequence_head) return format == RowFormat::kPairs ? &task_that_scores_answers() : nullptr;
  const bool fits = recorded != nullptr && (format == RowFormat::kPairs || recorded->rows.format == format);
  return fits && kind == JobKind::kEvaluate ? recorded : &task_for_rows(format.value_or(RowFormat::kPairs));
}

const TaskType& choose_task(const ResolvedJob& job, const Model::Traits& traits, const Options& options,
                            JobKind kind) {
  if (options.task != kAutoTask) return *find_task(options.task);

  const bool has_targets = kind == JobKind::kTrain || kind == JobKind::kEvaluate;
  std::optional<RowFormat> format;
  if (has_targets) format = infer_row_format(options, main_role(options, kind), traits.is_encoder_decoder());
  const TaskType* of_weights = job.adapter ? find_task(job.adapter->settings().task_type) : nullptr;
  const bool scores = of_weights != nullptr ? !of_weights->generates_text : has_sequence_head(*job.config);
  if (const TaskType* task =
          preference_task(format, job.record ? find_task(job.record->task) : nullptr, scores, kind))
    return *task;
  if (of_weights != nullptr && of_weights->generates_text) return *of_weights;
  if (!options.label_columns.empty()) return task_of_head(kMultiLabelProblem);
  const auto of_head = [&](const SavedAdapter* adapter) -> const TaskType& {
    const auto head = find_saved_head(*job.config, traits, adapter, job.record ? &*job.record : nullptr);
    return task_of_head(head ? head->problem_type : "");
  };
  if (of_weights != nullptr || (kind != JobKind::kTrain && has_sequence_head(*job.config)))
    return of_head(job.saved_adapter.get());

  const TaskType& of_base = of_head(nullptr);
  const bool goes_by_columns = kind == JobKind::kTrain || (kind == JobKind::kEvaluate && !job.record);
  const TaskType* of_columns = goes_by_columns && format ? &task_for_rows(*format) : nullptr;
  // A column such as "score" does not tell the task, but a model whose head gives one number does.
  const bool has_labels = of_columns != nullptr && !of_columns->generates_text;
  if (has_labels ? of_base.rows.has_label_sets : of_base.rows.read_value != nullptr) return of_base;
  if (traits.kind == ModelKind::kEncoder) return task_for_rows(RowFormat::kLabelledText);
  return of_columns != nullptr ? *of_columns : generating_task(traits.kind);
}

// An option that would do nothing is more likely a sign of the wrong task.
void check_own_options(const TaskType& task, const Options& options) {
  const std::initializer_list<std::pair<const char*, bool>> all{
      {"class_weights", !options.class_weights.empty()},
      {"label_columns", !options.label_columns.empty()},
      {"label_smoothing_factor", options.label_smoothing_factor > 0},
      {"neftune_noise_alpha", options.neftune_noise_alpha > 0},
      {"packing", options.packing},
      {"source_lang", !options.source_lang.empty()},
      {"source_prefix", !options.source_prefix.empty()},
      {"target_lang", !options.target_lang.empty()},
      {"threshold", options.threshold && options.given.contains("threshold")}};
  for (const auto& [name, is_set] : all) {
    if (is_set && !is_among(name, task.own_options))
      reject("{} does not apply to the task {}. Leave the option out, or set task.", name, task.name);
  }
}

void take_preference_options(const TaskType& task, const std::optional<TrainingRecord>& record, JobKind kind,
                             Options& options) {
  constexpr std::string_view kOfEveryMethod =
      "chosen_column rejected_column max_prompt_length max_completion_length disable_dropout";
  const OrderedJson settings = preference_settings(options);
  for (const auto& [name, value] : settings.items()) {
    if (is_among(name, task.own_options) ||
        (is_preference(task.rows.format) && is_among(name, kOfEveryMethod)))
      continue;
    reject("{} is {}, but does not apply to the task {}. Leave the option out, or set task.{}", name,
           json_text(value), task.name, name == "alpha" ? " For LoRA's, write lora_alpha." : "");
  }
  if (kind == JobKind::kEvaluate && record && record->task == task.name)
    fill_in_preference_settings({Json::parse(record->preference_settings), kRecordFile}, options);
  if (!is_preference(task.rows.format)) return;

  if (kind == JobKind::kTrain && !options.ref_model.empty())
    reject(
        "ref_model is only for eval. In training, the reference is the model before the first step: leave it "
        "out.");
  if (options.predict_with_generate.value_or(false))
    reject("predict_with_generate: preference data has no one answer to compare with. Leave the option out.");
  const double rate =
      options.defaults == Defaults::kTrl || !options.use_peft ? task.rates.trl : task.rates.adapter;
  if (!options.given.contains("learning_rate") && rate > 0) options.learning_rate = rate;
  options.shuffles_once = task.shuffles_once;
  // The header compares what is not given with the defaults of supervised tuning.
  options.given.insert({"learning_rate", "assistant_only_loss"});
}

void take_task(const TaskType& task, ModelKind model, JobKind kind, Options& options) {
  if (task.only_for.value_or(model) != model) {
    constexpr std::array kKinds{"a decoder", "an encoder-decoder", "an encoder"};
    reject("task: {} is {}, so its task is {}.", options.model_name_or_path,
           kKinds.at(static_cast<size_t>(model)), task_names(model));
  }
  check_own_options(task, options);
  if (!task.generates_text && options.predict_with_generate.value_or(false))
    reject("predict_with_generate: a model for {} generates no text. Leave the option out.", task.purpose);
  options.task = task.name;
  // Training's max_length was there to limit its cost. Here it would cut the prompt short.
  if (task.generates_text && kind == JobKind::kPredict && !options.given.contains("max_length"))
    options.max_length.reset();
}

const TaskType& settle_task(const ResolvedJob& job, const Model::Traits& traits, JobKind kind,
                            Options& options) {
  const TaskType* task = &choose_task(job, traits, options, kind);
  take_task(*task, traits.kind, kind, options);
  if (kind == JobKind::kTrain || kind == JobKind::kEvaluate) {
    take_preference_options(*task, job.record, kind, options);
  } else if (task->generates_text) {
    // Whatever it was tuned on, it answers and merges as a language model.
    task = &generating_task(traits.kind);
    options.task = task->name;
  }
  return *task;
}

// Unlike predict, chat assumes that a model which ringtune has not trained is a chat model.
void take_chat_defaults(const ResolvedJob& job, Options& options) {
  const TaskType& task = *job.task_type;
  if (!task.generates_text)
    reject("a model for {} generates no text. Use `ringtune predict --prompt`.", task.purpose);
  if (!options.as_chat && may_be_chat(task.rows.format) && !(job.record && job.record->prompts))
    options.as_chat = true;
}

void take_data_sets(Communicator& world, const JobRequest& request, Options& options) {
  const bool trains = request.kind == JobKind::kTrain;
  if (!trains && request.kind != JobKind::kEvaluate) return;
  const OrderedJson before =
      request.earlier != nullptr ? request.earlier->recorded("data_mixture") : OrderedJson();
  fetch_data_sets(world, before.is_string() ? before.get<std::string>() : "",
                  trains || options.eval_split > 0, options);
}

void take_from_devices(const DeviceSpec& device, const Model::Traits& traits, Options& options) {
  const bool would_overflow =
      traits.overflows_float16 && options.dtype == Precision::kAuto && device.dtype == DType::kFloat16;
  if (would_overflow)
    log::note(fmt::format("{} overflows float16, and not every GPU here has bfloat16, so it runs in float32.",
                          traits.family));
  options.device = device.on_gpu ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  options.dtype = device.dtype == DType::kFloat16 ? Precision::kFloat16 : Precision::kBfloat16;
  if (device.dtype == DType::kFloat32 || would_overflow) options.dtype = Precision::kFloat32;
  if (options.fp8) check_fp8(device);
}

// A resumed run keeps its global batch on any number of ranks, unless the options ask for another.
void take_global_batch(const EarlierRun* earlier, int ranks, Options& options) {
  // The rows that are dropped depend on the accumulation.
  const bool keeps_accumulation = earlier != nullptr && earlier->recorded("dataloader_drop_last") == true;
  if (keeps_accumulation)
    earlier->recorded("gradient_accumulation_steps").get_to(options.gradient_accumulation_steps);
  if (options.global_batch_size) return;
  const int64_t per_rank = options.per_device_train_batch_size * options.gradient_accumulation_steps;
  const bool is_asked_for = options.given.contains("per_device_train_batch_size") ||
                            options.given.contains("gradient_accumulation_steps");
  const auto before = [&](const char* name) { return earlier->recorded(name).get<int64_t>(); };
  if (earlier == nullptr || (is_asked_for && per_rank != before("per_device_train_batch_size") *
                                                             before("gradient_accumulation_steps"))) {
    options.global_batch_size = global_batch_size_of(options, ranks);
    return;
  }
  const int64_t kept = before("global_batch_size");
  options.global_batch_size = kept;
  if (kept != per_rank * ranks)
    log::note(fmt::format("The global batch stays at {} rows, as in {}.", kept, earlier->place()));
}

}  // namespace

ResolvedJob resolve_options(Communicator& world, const FrozenOptions& asked, const JobRequest& request) {
  const bool trains = request.kind == JobKind::kTrain;
  Options options = asked.all();
  std::optional<AdapterConfig> adapter;
  std::optional<TrainingRecord> record;
  together(world, [&] {
    if (request.earlier != nullptr) take_from_earlier_run(*request.earlier, options);
    if (!request.starting_adapter.empty()) options.adapter = request.starting_adapter;
    if (trains) require_method(options);

    if (!options.adapter.empty()) take_from_adapter(adapter.emplace(options.adapter), options);

    record = find_record(options, trains);
    take_from_record(record, trains, options);

    if (options.model_name_or_path.empty())
      reject("no model was given. Pass --model_name_or_path with a folder or a Hub name.");
  });
  take_data_sets(world, request, options);
  together(world, [&] { require_data_files(FrozenOptions(options), request.kind); });

  const std::string revision = agree_on_revision(world, options);
  std::unique_ptr<ResolvedJob> job;
  node_leaders_first(world, [&] {
    const ModelFiles files(options.model_name_or_path, revision, options.cache_dir);
    const auto config = std::make_shared<const JsonFields>(files.require("config.json"));
    const Model::Traits traits = declare_model(*config)->traits();
    job = std::make_unique<ResolvedJob>(ResolvedJob{asked, nullptr, files, tokenizer_source(files, options),
                                                    config, adapter, nullptr, record});
    if (adapter) job->saved_adapter = std::make_unique<SavedAdapter>(options.adapter);
    fetch_chat_template(options);
    take_from_model(*config, traits, trains, options);
    if (trains && !adapter && request.earlier == nullptr) take_template_tokens(*job, traits, options);

    job->task_type = &settle_task(*job, traits, request.kind, options);
    take_balance_loss(traits, *job->task_type, options);
    if (request.is_chat) take_chat_defaults(*job, options);

    if (request.device) take_from_devices(*request.device, traits, options);
    if (request.device && trains) take_global_batch(request.earlier, request.device->ranks, options);
    job->options = FrozenOptions(options);
  });
  return std::move(*job);
}

FrozenOptions resolve_base_model(const FrozenOptions& asked) {
  Options options = asked.all();
  if (!options.adapter.empty()) take_from_adapter(AdapterConfig(options.adapter), options);
  return FrozenOptions(options);
}

}  // namespace ringtune
