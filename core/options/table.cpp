#include "core/options/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/options/options.h"
#include "kernels/devices/cards.h"

namespace ringtune {
namespace {

using O = Options;
using enum OptionPolicy;

// Small enough that the product of three counts fits in 64 bits.
constexpr int64_t kMostCount = 1'000'000;
constexpr int64_t kMostTotal = 1'000'000'000;
constexpr int64_t kMostSeed = std::numeric_limits<int64_t>::max();
constexpr Range kNotNegative{};
constexpr Range kPositive{.excludes_low = true};
constexpr Range kShare{.high = 1};

// The table of tasks lies in a higher layer, which checks the name.
Field task_name() {
  Field field = text(&O::task);
  field.accepts = "auto, or the name of a task";
  return field;
}

Field text_columns() {
  Field field = text(&O::text_column);
  field.arity = Arity::kMany;
  field.accepts = "one or more names";
  field.parse = [](const Words& words) {
    return std::optional<OptionValue>(fmt::to_string(fmt::join(words, ",")));
  };
  return field;
}

OptionGroup model_options() {
  return {
      "Model",
      {{"model_name_or_path", kPerRank, path(&O::model_name_or_path),
        "A model folder, or a name on the Hub."},
       {.name = "model_revision",
        .policy = kFree,
        .field = text(&O::model_revision),
        .help = "The Hub branch, tag or commit.",
        .old_names = {"revision"},
        .may_be_null = true},
       {"tokenizer_name_or_path",
        kPerRank,
        path(&O::tokenizer_name_or_path),
        "A folder or a name on the Hub whose tokenizer replaces the model's. Its ids must mean the same.",
        {"tokenizer_name"}},
       {"cache_dir", kPerRank, path(&O::cache_dir),
        "Where Hub files are kept, if not in the Hugging Face cache."},
       {"adapter", kPerRank, path(&O::adapter),
        "A PEFT folder to start from, evaluate, predict with or merge. It names its own base and settings."},
       {"random_init", kDefinesRun, boolean(&O::random_init),
        "Build the model from config.json alone, for benchmarks."},
       {"task", kDefinesRun, task_name(),
        "What the model learns. auto takes it from the adapter, or else from the model and the data's "
        "columns."},
       {"lora_task_type",
        kFree,
        text(&O::lora_task_type),
        "peft's name for the kind of model, such as CAUSAL_LM. It chooses the task, unless that is set.",
        {"task_type"}},
       {"defaults", kShapesData, choice(&O::defaults, {{"ringtune"}, {"trl"}}),
        "Whose defaults fill in what is not set. trl gives a recipe the meaning that it has in `trl sft` or "
        "`trl dpo`."},
       {"keep_head", kChoosesTensors, boolean(&O::keep_head),
        "Keep a pretrained classification head. Unset: it is kept when the data's labels are among its "
        "classes."},
       {"class_weights", kDefinesRun, names(&O::class_weights),
        "How much each class counts in the training loss: balanced, or entries such as refund=5. Unset: all "
        "alike."},
       {"label_smoothing_factor", kTunable, number(&O::label_smoothing_factor, kShare),
        "The share of each training target that is spread over all classes or tokens."},
       {"neftune_noise_alpha", kTunable, number(&O::neftune_noise_alpha, kNotNegative),
        "NEFTune: training adds noise to a row's embeddings, of at most this value / sqrt(tokens x width)."},
       {"threshold", kFree, number(&O::threshold, {.high = 1, .excludes_low = true}),
        "In multi_label, the score from which a label counts as given. Unset: what training had, or 0.5."}}};
}

OptionGroup data_options() {
  return {
      "Data",
      {{"train_file", kLocatesData, paths(&O::train_file),
        "JSON, CSV, TSV, Parquet or text files, folders or globs."},
       {"eval_file",
        kLocatesData,
        paths(&O::eval_file),
        "Files with the rows to evaluate on.",
        {"validation_file"}},
       {"predict_file",
        kPerRank,
        paths(&O::predict_file),
        "Files with the rows that predict answers.",
        {"test_file"}},
       {"prompt", kPerRank, text(&O::prompt), "One text for predict to answer, in place of predict_file."},
       {"system_prompt", kFree, text(&O::system_prompt),
        "The system message for a prompt that is sent as a chat. Unset: the one that all training chats "
        "shared."},
       {"max_train_samples", kShapesData, whole(&O::max_train_samples, 1, kMostTotal),
        "Train on only the first so many rows."},
       {"max_eval_samples", kShapesData, whole(&O::max_eval_samples, 1, kMostTotal),
        "Evaluate on only the first so many rows."},
       {"max_predict_samples", kShapesData, whole(&O::max_predict_samples, 1, kMostTotal),
        "Answer only the first so many rows."},
       {"output_file", kPerRank, path(&O::output_file),
        "A new .jsonl or .csv file for predict's answers. eval writes its metrics there if it is given as a "
        "flag. Unset: standard output. For compare, a new .html file, by default runs.html."},
       {"encoding", kShapesData, text(&O::encoding),
        "The encoding of the data files, by iconv's name, such as cp1251 or UTF-16."},
       {"text_column",
        kShapesData,
        text_columns(),
        "The column to train on whole, or to classify. Several are joined by a space. Columns go by name, or "
        "by position from 0.",
        {"dataset_text_field", "text_column_names"}},
       {"text_pair_column", kShapesData, text(&O::text_pair_column),
        "The second text of a pair to classify."},
       {"label_column",
        kShapesData,
        text(&O::label_column),
        "The column that holds the class.",
        {"label_column_name"}},
       {"label_columns", kShapesData, names(&O::label_columns),
        "For multi_label, a column for each label, which holds 1 or 0."},
       {"labels", kShapesData, names(&O::labels), "The classes, in order. Unset: those of the data."},
       {"ignored_labels", kShapesData, names(&O::ignored_labels),
        "Labels whose rows are left out, such as -1."},
       {"prompt_column",
        kShapesData,
        text(&O::prompt_column),
        "The column that holds the prompt, or the source text.",
        {"source_column"}},
       {"prompt_template", kShapesData, text(&O::prompt_template),
        "A prompt made of several columns, such as \"{question} {context}\". Unset: what training had."},
       {"completion_column",
        kShapesData,
        text(&O::completion_column),
        "The column that holds the answer, or the target text.",
        {"target_column", "summary_column"}},
       {"messages_column", kShapesData, text(&O::messages_column),
        "The column that holds a chat's messages."},
       {"source_prefix", kShapesData, text(&O::source_prefix),
        "A text to put before each seq2seq source, as T5 expects. Unset: what training had."},
       {"source_lang",
        kShapesData,
        text(&O::source_lang),
        "The source's language: its code in mBART or NLLB, and its key in a translation column.",
        {"src_lang"}},
       {"target_lang",
        kShapesData,
        text(&O::target_lang),
        "The target's language, named as in source_lang.",
        {"tgt_lang"}},
       {"keep_columns", kShapesData, names(&O::keep_columns), "Columns that predict copies to its output."},
       {"max_length",
        kShapesData,
        whole(&O::max_length, 2, kMostTotal),
        "The most tokens in a row. Unset: as many as the model has positions for, and 1024 in a window of "
        "plain text.",
        {"max_seq_length", "max_source_length"},
        "1024"},
       {"max_target_length", kShapesData, whole(&O::max_target_length, 2, kMostTotal),
        "The most tokens in a seq2seq target. Unset: max_length."},
       {"text_stride", kShapesData, whole(&O::text_stride, 1, kMostTotal),
        "Tokens from the start of one window of plain text to the next. Unset: max_length."},
       {"truncation",
        kShapesData,
        choice(&O::truncation, {{"keep_start"}, {"keep_end"}, {"drop"}, {"error"}}),
        "What happens to a row that is longer than max_length. Unless one of the two is set, an answer that "
        "would be cut is refused.",
        {"truncation_mode"}},
       {.name = "truncation_side",
        .policy = kAlias,
        .field = standing_for({{"right", "keep_start"}, {"left", "keep_end"}}),
        .help = "Sets truncation, by the side that is cut.",
        .sets = "truncation"},
       {"packing", kDefinesRun, boolean(&O::packing),
        "Batch sizes count packs of max_length tokens, and not rows. It does not change the speed."},
       {"packing_strategy", kDefinesRun,
        choice(&O::packing_strategy,
               {{"bfd", "ffd"}, {"bfd_split", "bfd-requeue", "bfd_requeue"}, {"wrapped"}}),
        "How packs are filled. bfd truncates a long row, and bfd_split splits it. wrapped joins all rows, "
        "which then attend to each other."},
       {.name = "completion_only_loss",
        .policy = kShapesData,
        .field = boolean(&O::completion_only_loss),
        .help = "Leave prompts out of the loss.",
        .may_be_null = true},
       {.name = "assistant_only_loss",
        .policy = kShapesData,
        .field = boolean(&O::assistant_only_loss),
        .help = "In chats, train on the assistant's turns only.",
        .trl_default = "false"},
       {"as_chat", kShapesData, boolean(&O::as_chat),
        "Send a plain prompt and its answer through the chat template. Unset: in eval and predict, if the "
        "result was trained on chats."},
       {"chat_template",
        kShapesData,
        text(&O::chat_template),
        "A Jinja file, a folder or a Hub model that holds one, or the template's text. Unset: the model's.",
        {"chat_template_path"}},
       {"eos_token", kShapesData, text(&O::eos_token),
        "The token that ends each row. Unset: the tokenizer's."},
       {"additional_special_tokens", kShapesData, names(&O::additional_special_tokens),
        "Tokens to add to the tokenizer. Their rows of the embedding and the head are trained."},
       {"shuffle", kDefinesRun, boolean(&O::shuffle), "Shuffle the rows each epoch. False keeps file order."},
       {.name = "train_sampling_strategy",
        .policy = kAlias,
        .field = standing_for({{"random", true}, {"sequential", false}}),
        .help = "Sets shuffle.",
        .sets = "shuffle"}}};
}

OptionGroup qlora_options() {
  return {
      "QLoRA",
      {{"use_peft",
        kDefinesRun,
        boolean(&O::use_peft),
        "Train an adapter. False trains all weights, unquantised.",
        {},
        "false"},
       {"load_in_4bit",
        kDefinesRun,
        boolean(&O::load_in_4bit),
        "Hold the frozen weights in NF4. False gives plain LoRA. eval and predict default to what "
        "the adapter was trained against, and merge to the original weights.",
        {},
        "false"},
       {"bnb_4bit_use_double_quant",
        kDefinesRun,
        boolean(&O::bnb_4bit_use_double_quant),
        "Quantise NF4's scales too.",
        {"use_bnb_nested_quant"},
        "false"},
       {"lora_r", kDefinesRun, whole(&O::lora_r, 1, 65536), "The adapter's rank.", {"r"}},
       {"lora_alpha", kDefinesRun, number(&O::lora_alpha, kPositive),
        "The adapter is scaled by lora_alpha / lora_r."},
       {"lora_dropout",
        kTunable,
        number(&O::lora_dropout, kShare),
        "Dropout on the adapter's input.",
        {},
        "0.05"},
       {"lora_target_modules",
        kChoosesTensors,
        module_names(&O::lora_target_modules),
        "The layers to adapt. Unset: every linear layer of the blocks.",
        {"target_modules"},
        "by model, q_proj and v_proj in Llama"},
       {"lora_modules_to_save",
        kChoosesTensors,
        module_names(&O::lora_modules_to_save),
        "Modules to train whole, and save with the adapter.",
        {"modules_to_save"}},
       {"use_rslora", kDefinesRun, boolean(&O::use_rslora), "Scale by lora_alpha / sqrt(lora_r) instead."}}};
}

OptionGroup preference_options() {
  const Choices divergences{{"reverse_kl"}, {"forward_kl"}, {"js_divergence"}, {"alpha_divergence"}};
  Field weights = names(&O::loss_weights);
  weights.accepts = "one or more numbers";
  weights.parse = [](const Words& words) {
    const auto is_number = [](const std::string& word) { return parse_real(word).has_value(); };
    return std::ranges::all_of(words, is_number) ? std::optional<OptionValue>(words) : std::nullopt;
  };
  return {
      kPreferenceGroup,
      {{"chosen_column", kShapesData, text(&O::chosen_column), "The column that holds the preferred answer."},
       {"rejected_column", kShapesData, text(&O::rejected_column), "The column that holds the other answer."},
       {"max_prompt_length", kShapesData, whole(&O::max_prompt_length, 1, kMostTotal),
        "The most tokens in a prompt. A longer one keeps its end."},
       {"max_completion_length", kShapesData, whole(&O::max_completion_length, 1, kMostTotal),
        "The most tokens in an answer. A longer one keeps its start."},
       {"beta", kTunable, number(&O::beta, kPositive),
        "Scales the rewards. A higher one keeps the model closer to its reference."},
       {"loss_type", kTunable, names(&O::loss_type),
        "The loss, or in dpo several that add up. Unset: sigmoid, and kto for kto."},
       {"loss_weights", kTunable, weights, "A weight for each loss_type. Unset: all 1."},
       {"label_smoothing", kTunable, number(&O::label_smoothing, {.high = 0.5}),
        "The share of the pairs whose order is taken to be wrong."},
       {"disable_dropout", kTunable, boolean(&O::disable_dropout),
        "Train without any dropout, LoRA's included."},
       {"ref_model", kPerRank, path(&O::ref_model),
        "For eval of a whole model, the one that it is compared with. Unset: the one that it was trained "
        "from."},
       {"ld_alpha", kDefinesRun, number(&O::ld_alpha, {.high = 1, .includes_high = true}),
        "In dpo, the weight of the tokens by which one answer is longer than the other."},
       {"rpo_alpha", kTunable, number(&O::rpo_alpha, kNotNegative),
        "In dpo, adds the loss sft with this weight."},
       {"f_divergence_type", kTunable, choice(&O::f_divergence_type, divergences),
        "In dpo, how the distance from the reference is measured."},
       {"f_alpha_divergence_coef", kTunable, number(&O::f_alpha_divergence_coef, {.low = -100, .high = 100}),
        "The alpha of alpha_divergence."},
       {"use_weighting", kTunable, boolean(&O::use_weighting),
        "In dpo, weigh each pair by how likely the model finds its answers (WPO)."},
       {"discopop_tau", kTunable, number(&O::discopop_tau, kPositive),
        "The temperature of the loss discopop."},
       {"cpo_alpha", kTunable, number(&O::cpo_alpha, kNotNegative),
        "In cpo, the weight of the chosen answers' cross-entropy. Pure SimPO has 0."},
       {"simpo_gamma", kTunable, number(&O::simpo_gamma, kNotNegative),
        "The margin that the loss simpo asks for."},
       {"alpha", kTunable, number(&O::alpha, {.low = -100, .high = 100}),
        "In cpo, AlphaPO's shape of the reward. It is not lora_alpha."},
       {"desirable_weight", kTunable, number(&O::desirable_weight, kNotNegative),
        "In kto, the weight of a good answer."},
       {"undesirable_weight", kTunable, number(&O::undesirable_weight, kNotNegative),
        "In kto, the weight of a bad answer."},
       {"center_rewards_coefficient", kTunable, number(&O::center_rewards_coefficient, kNotNegative),
        "In reward, the weight of a term that keeps the scores near 0."}}};
}

OptionGroup batch_options() {
  return {
      "Batch and length of the run",
      {{"per_device_train_batch_size",
        kFree,
        whole(&O::per_device_train_batch_size, 1, kMostCount),
        "Rows per rank, before accumulation.",
        {"per_gpu_train_batch_size"}},
       {"gradient_accumulation_steps", kFree, whole(&O::gradient_accumulation_steps, 1, kMostCount),
        "How many per-device batches add up to one update."},
       {"global_batch_size", kDefinesRun, whole(&O::global_batch_size, 1, kMostTotal),
        "Rows per update. Unset: per-device size x accumulation x ranks."},
       {"dataloader_drop_last", kDefinesRun, boolean(&O::dataloader_drop_last),
        "Leave out an epoch's last rows, if they are too few for a batch before accumulation."},
       {"num_train_epochs", kTunable,
        number(&O::num_train_epochs, {.high = kMostCount, .excludes_low = true}), "Passes over the data."},
       {"max_steps", kTunable, whole(&O::max_steps, -1, kMostTotal),
        "The number of updates. Above 0, it replaces num_train_epochs."},
       {"seed", kDefinesRun, whole(&O::seed, 0, kMostSeed),
        "Seeds the adapter, dropout and the order of rows."},
       {"data_seed", kDefinesRun, whole(&O::data_seed, 0, kMostSeed),
        "Seeds the order of rows. Unset: seed."}}};
}

OptionGroup optimiser_options() {
  const Choices schedulers{{"linear"},
                           {"cosine"},
                           {"cosine_with_restarts"},
                           {"polynomial"},
                           {"constant"},
                           {"constant_with_warmup"},
                           {"inverse_sqrt"},
                           {"cosine_with_min_lr"},
                           {"cosine_warmup_with_min_lr"},
                           {"warmup_stable_decay"}};
  Field arguments = names(&O::lr_scheduler_kwargs);
  arguments.accepts = "entries, or words such as min_lr_rate=0.1";
  const Choices optimisers{{"adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused"},
                           {"adamw_8bit", "adamw_bnb_8bit"},
                           {"paged_adamw_8bit"},
                           {"paged_adamw_32bit"}};
  return {
      "Optimiser",
      {{"optim", kDefinesRun, choice(&O::optim, optimisers),
        "AdamW with 32-bit or 8-bit state. Paged state lives in host memory."},
       {"learning_rate",
        kTunable,
        number(&O::learning_rate, kNotNegative),
        "AdamW's peak rate. By default 5e-05 with use_peft false; in dpo, orpo, cpo and kto 1e-05, or 1e-06 "
        "with use_peft false.",
        {},
        "2e-05"},
       {"lr_scheduler_type", kTunable, choice(&O::lr_scheduler_type, schedulers), "How the rate changes."},
       {"lr_scheduler_kwargs", kTunable, arguments, "The schedule's own settings, as in Trainer."},
       {"warmup_steps", kTunable, steps(&O::warmup_steps, {.high = kMostTotal}),
        "Updates over which the rate rises from 0."},
       {.name = "warmup_ratio",
        .policy = kAlias,
        .field = number(kShare),
        .help = "Warm-up as a share of all steps.",
        .sets = "warmup_steps"},
       {"weight_decay", kTunable, number(&O::weight_decay, kNotNegative),
        "AdamW's decoupled decay, except on biases and norms."},
       {"adam_beta1", kTunable, number(&O::adam_beta1, kShare), "Decay of the gradient's running mean."},
       {"adam_beta2", kTunable, number(&O::adam_beta2, kShare),
        "Decay of the squared gradient's running mean."},
       {"adam_epsilon", kTunable, number(&O::adam_epsilon, kPositive), "Added to AdamW's denominator."},
       {"max_grad_norm", kTunable, number(&O::max_grad_norm, kNotNegative),
        "Clip the gradient to this norm. 0: never."},
       {"router_aux_loss_coef", kTunable, number(&O::router_aux_loss_coef, kNotNegative),
        "The weight of a mixture of experts' balance loss. Unset: config.json's for text generation, and "
        "otherwise 0."}}};
}

OptionGroup evaluation_options() {
  // YAML 1.1 writers turn an unquoted no into false.
  const Choices strategies{{"auto"}, {"no", "false"}, {"steps"}, {"epoch"}};
  return {"Evaluation",
          {{"eval_split", kShapesData, steps(&O::eval_split, {.high = kMostTotal}),
            "Training rows to hold out for evaluation: a share if below 1, and otherwise their number."},
           {"eval_strategy",
            kFree,
            choice(&O::eval_strategy, strategies),
            "When train evaluates, besides at its end. auto: every eval_steps if that is set, or else every "
            "epoch.",
            {"evaluation_strategy"},
            "no"},
           {"eval_steps", kFree, steps(&O::eval_steps, {.high = kMostTotal, .excludes_low = true}),
            "Updates between evaluations. Unset: logging_steps."},
           {"eval_on_start", kFree, boolean(&O::eval_on_start), "Evaluate before step 1 too."},
           {.name = "do_eval",
            .policy = kAlias,
            .field = switch_for("auto"),
            .help = "Set eval_strategy to auto, unless it is given. dataset_name must then have a split to "
                    "evaluate on.",
            .sets = "eval_strategy"},
           {"per_device_eval_batch_size",
            kPerRank,
            whole(&O::per_device_eval_batch_size, 1, kMostCount),
            "The most rows that a rank generates for at once. Unset: chosen to fit.",
            {"per_gpu_eval_batch_size"}},
           {"predict_with_generate", kFree, boolean(&O::predict_with_generate),
            "Evaluate by generating too, for ROUGE, BLEU and chrF. Unset: in eval of seq2seq, and when the "
            "best model is chosen by one of them."},
           {"load_best_model_at_end", kChoosesBest, boolean(&O::load_best_model_at_end),
            "Save the weights of the best evaluation, not the last."},
           {"metric_for_best_model", kChoosesBest, text(&O::metric_for_best_model),
            "The metric that decides which evaluation is the best, such as accuracy. Unset: loss."},
           {"greater_is_better", kChoosesBest, boolean(&O::greater_is_better),
            "Whether a higher value of that metric is better. Unset: true, except for such metrics as loss, "
            "perplexity and mse."},
           {"early_stopping_patience", kFree, whole(&O::early_stopping_patience, 1, kMostTotal),
            "Stop after this many evaluations in a row without improvement."},
           {"early_stopping_threshold", kFree, number(&O::early_stopping_threshold, kNotNegative),
            "For early stopping, the metric must improve by more than this."}}};
}

OptionGroup generation_options() {
  return {
      "Generation, where unset from the model's generation_config.json",
      {{"max_new_tokens", kFree, whole(&O::max_new_tokens, 1, kMostTotal), "The most tokens to generate."},
       {"min_new_tokens", kFree, whole(&O::min_new_tokens, 0, kMostTotal),
        "The fewest tokens to generate before EOS may come."},
       {"generation_max_length", kFree, whole(&O::generation_max_length, 2, kMostTotal),
        "The most tokens in a generated sequence, counting the prompt or the decoder's start token."},
       {"num_beams", kFree, whole(&O::num_beams, 1, 1024), "Beams to search with.", {"generation_num_beams"}},
       {"do_sample", kFree, boolean(&O::do_sample), "Draw tokens at random, by seed and row."},
       {"temperature", kFree, number(&O::temperature, kPositive), "Divides the scores when sampling."},
       {"top_k", kFree, whole(&O::top_k, 0, kMostTotal), "Sample among this many tokens. 0: all."},
       {"top_p", kFree, number(&O::top_p, {.high = 1, .excludes_low = true, .includes_high = true}),
        "Sample among the tokens that make up this probability."},
       {"repetition_penalty", kFree, number(&O::repetition_penalty, kPositive),
        "Above 1, holds back tokens that have occurred."},
       {"no_repeat_ngram_size", kFree, whole(&O::no_repeat_ngram_size, 0, kMostTotal),
        "No run of this many tokens may occur twice. 0: no such limit."},
       {"length_penalty", kFree, number(&O::length_penalty, {.low = -100, .high = 100}),
        "A beam's score is divided by its length to this power."}}};
}

OptionGroup device_options() {
  const Choices dtypes{{"auto"},
                       {"float32", "fp32", "torch.float32"},
                       {"bfloat16", "bf16", "torch.bfloat16"},
                       {"float16", "fp16", "torch.float16"}};
  const Choices attention{{"auto", "sdpa"}, {"flash", "flash_attention_2"}, {"efficient"}};
  return {
      "Devices and memory",
      {{"device", kFree, choice(&O::device, {{"auto"}, {"cuda"}, {"cpu"}}),
        "Where to run. cuda never falls back to the CPU."},
       {.name = "use_cpu",
        .policy = kAlias,
        .field = switch_for("cpu"),
        .help = "Sets device to cpu.",
        .old_names = {"no_cuda"},
        .sets = "device"},
       {"nproc",
        kPerRank,
        whole(&O::nproc, 1, 4096),
        "Local ranks to start. Unset: one per visible GPU.",
        {"num_processes"}},
       {"deepspeed",
        kAlias,
        {.accepts = "a path, or entries"},
        "DeepSpeed's settings. They are ignored if they only ask for sharding, and otherwise refused."},
       {.name = "dtype",
        .policy = kTunable,
        .field = choice(&O::dtype, dtypes),
        .help = "The compute dtype. auto: bfloat16 on a GPU, float32 on the CPU.",
        .old_names = {"torch_dtype"},
        .trl_default = "bfloat16",
        .yields = true},
       {.name = "bnb_4bit_compute_dtype",
        .policy = kAlias,
        .field = choice(dtypes),
        .help = "Sets dtype, and wins over it.",
        .sets = "dtype",
        .yields = true},
       {.name = "bf16",
        .policy = kAlias,
        .field = switch_for("bfloat16"),
        .help = "Sets dtype to bfloat16, and wins over the other dtype options.",
        .sets = "dtype"},
       {.name = "fp16",
        .policy = kAlias,
        .field = switch_for("float16"),
        .help = "Sets dtype to float16, and wins over the other dtype options.",
        .sets = "dtype"},
       {"fp8", kTunable, boolean(&O::fp8),
        "Multiply by the blocks' frozen weights in FP8, which is faster and rounds more. A GPU needs sm_89 "
        "and bfloat16."},
       {"all_reduce_dtype", kTunable,
        choice(&O::all_reduce_dtype, {{"float32", "fp32"}, {"bfloat16", "bf16"}}),
        "What the ranks sum their gradients in. bfloat16 halves the traffic, and rounds."},
       {"attn_implementation", kPerRank, choice(&O::attn_implementation, attention),
        "The attention kernel. sdpa means auto, and flash_attention_2 means flash."},
       {.name = "use_flash_attention_2",
        .policy = kAlias,
        .field = switch_for("flash"),
        .help = "Sets attn_implementation to flash.",
        .sets = "attn_implementation"},
       {"memory_limit", kPerRank, byte_size(&O::memory_limit),
        "The most device memory that a rank may use. On the CPU it limits all tensors. Unset: what is free, "
        "less headroom."},
       {"host_memory_limit", kPerRank, byte_size(&O::host_memory_limit),
        "The most host memory that a rank may use for what is offloaded. Unset: chosen to fit."},
       {"micro_batch_tokens", kFixesPlan, whole(&O::micro_batch_tokens, 1, kMostTotal),
        "Tokens in one forward pass. Unset: chosen to fit."},
       {"gradient_checkpointing",
        kFixesPlan,
        boolean(&O::gradient_checkpointing),
        "True permits recomputing activations where memory is short, as leaving it unset does. False forbids "
        "it.",
        {"activation_checkpointing"},
        "true"},
       {"recomputed_blocks", kFixesPlan, whole(&O::recomputed_blocks, 0, kMostCount),
        "How many blocks recompute their activations. A number above the model's means all. Unset: chosen to "
        "fit."},
       {"stream_weights", kFixesPlan, boolean(&O::stream_weights),
        "Keep frozen blocks in host memory, once for each node, and fetch each as it is needed. True: all of "
        "them. Unset: those that do not fit."},
       {"shard_optimizer", kFree, boolean(&O::shard_optimizer),
        "Each rank holds only its part of the float32 weights and of the optimiser's state. Unset: chosen to "
        "fit."},
       {"activation_offloading", kFixesPlan, boolean(&O::activation_offloading),
        "Keep the blocks' inputs in pinned host memory. Unset: chosen to fit."},
       {"offload_optimizer", kFixesPlan, boolean(&O::offload_optimizer),
        "Keep the optimiser's state in host memory. Unset: chosen to fit."},
       {"mlp_tile_tokens", kFixesPlan, whole(&O::mlp_tile_tokens, 0, kMostTotal),
        "Tokens that pass through an MLP at once. 0: never tile. Unset: chosen to fit."},
       {"loss_chunk_tokens", kFixesPlan, whole(&O::loss_chunk_tokens, 1, kMostTotal),
        "Tokens whose logits exist at once. Unset: chosen to fit."},
       {"keep_expanded_weights", kFixesPlan, boolean(&O::keep_expanded_weights),
        "Expand NF4 weights once and keep them. Unset: chosen to fit."}}};
}

OptionGroup fault_options() {
  const Choices strategies{{"steps"}, {"epoch"}, {"best"}, {"no", "false"}};
  const Range seconds{.low = 1, .high = 1e12};
  return {"Checkpoints and faults",
          {{"save_strategy", kFree, choice(&O::save_strategy, strategies),
            "When a checkpoint is written, besides at the last step: every save_steps, every epoch, or when "
            "the evaluation improves. A signal saves in any case."},
           {"save_steps", kFree, steps(&O::save_steps, {.high = kMostTotal, .excludes_low = true}),
            "Updates between checkpoints."},
           {"save_minutes", kFree, number(&O::save_minutes, {.high = kMostTotal, .excludes_low = true}),
            "Also write a checkpoint when the last one is this old."},
           {"save_total_limit", kFree, whole(&O::save_total_limit, 0, kMostTotal),
            "The most checkpoints to keep. Unset or 0: all."},
           {"resume_from_checkpoint", kPerRank, checkpoint_choice(&O::resume_from_checkpoint),
            "A checkpoint's folder, or auto: the newest sound one in output_dir, if there is any."},
           {"watchdog_timeout", kFree, number(&O::watchdog_timeout, {.high = 1e12}),
            "Seconds within which a frozen or unreachable rank ends the job. 0 turns the watchdog off."},
           {"stall_timeout",
            kFree,
            number(&O::stall_timeout, seconds),
            "Seconds for which a live rank may make no progress at all.",
            {"ddp_timeout"}},
           {"watchdog_port", kFree, whole(&O::watchdog_port, 1, 65535),
            "The TCP port for heartbeats on rank 0's node. Unset: any free one."},
           {"max_restarts", kFree, whole(&O::max_restarts, 0, kMostCount),
            "How often to start again from the last checkpoint after losing a rank. Not under your own "
            "mpirun or srun."}}};
}

Field card_key() {
  Choices keys;
  for (const Card& card : kCards) keys.push_back({std::string(card.key)});
  const Field known = choice(keys);
  Field field = text(&O::gpu);
  field.accepts = known.accepts;
  // The empty name is accepted, since a summary's options may hold it.
  field.parse = [known](const Words& words) {
    return words.front().empty() ? std::optional<OptionValue>(std::string()) : known.parse(words);
  };
  return field;
}

OptionGroup slurm_options() {
  Field flags = names(&O::sbatch_args);
  flags.accepts = "one or more flags";
  return {
      kSlurmGroup,
      {{"nodes", kFree, whole(&O::nodes, 1, 65536),
        "The nodes that submit asks for, or plan --gpu plans for."},
       {"gpus_per_node", kFree, whole(&O::gpus_per_node, 1, 4096),
        "The GPUs, and so the ranks, on each node. With device cpu, nproc gives the ranks instead."},
       {"gpu", kFree, card_key(),
        "The card that plan and submit check the job for. It asks nothing of Slurm."},
       {"cpus_per_task", kFree, whole(&O::cpus_per_task, 1, 4096),
        "Cores for each rank. Unset: 4, or 8 without GPUs."},
       {"partition", kFree, text(&O::partition), "The partition that the job queues in."},
       {"account", kFree, text(&O::account), "The account that is charged for the job."},
       {"time", kFree, text(&O::time),
        "The time limit of each start, such as 12:00:00. Before it is reached, the job saves and requeues."},
       {"job_name", kFree, text(&O::job_name), "The job's name in the queue. Unset: ringtune."},
       {"sbatch_args", kFree, flags,
        "More of sbatch's long flags, without their dashes, such as mem=64G exclusive."},
       {"setup", kFree, path(&O::setup),
        "A bash file to run before the ranks start, such as the site's module lines."},
       {"dry_run", kFree, boolean(&O::dry_run),
        "Check the job and print its script, but do not submit it."}}};
}

OptionGroup output_options() {
  return {
      "Output",
      {{.name = "output_dir",
        .policy = kPerRank,
        .field = path(&O::output_dir),
        .help = "Where the adapter or model, the metrics and the summary go.",
        .may_be_null = true},
       {"overwrite_output_dir", kFree, boolean(&O::overwrite_output_dir),
        "Replace an earlier result of ringtune's there."},
       {"runs", kFree, paths(&O::runs), "The folders of the runs that compare sets side by side."},
       {"format", kFree, choice(&O::format, {{"safetensors"}, {"gguf"}, {"gguf_adapter", "gguf-adapter"}}),
        "What merge writes: a model for transformers, one for llama.cpp, or the adapter alone for "
        "llama.cpp."},
       {"max_shard_size", kFree, byte_size(&O::max_shard_size),
        "The largest size of a saved model's weight files. Unset: 2GiB."},
       {"logging_strategy", kAlias, choice({{"steps"}}), "Metrics are logged every logging_steps."},
       {"logging_steps", kFree, steps(&O::logging_steps, {.high = kMostTotal, .excludes_low = true}),
        "Updates between lines of metrics."},
       {"logging_first_step", kFree, boolean(&O::logging_first_step), "Log step 1 too."},
       {"report_to", kFree, trackers(&O::report_to),
        "tensorboard, mlflow, or all for both. Other trackers are ignored."},
       {"report_samples", kFree, whole(&O::report_samples, 0, 20),
        "How many held-out prompts report.html shows, with their answers before and after training."},
       {"run_name", kFree, text(&O::run_name), "The run's name in MLflow. Unset: that of output_dir."},
       {"logging_dir", kPerRank, path(&O::logging_dir),
        "Where TensorBoard's event files go. Unset: the folder runs in output_dir."},
       {"status_port", kFree, whole(&O::status_port, 0, 65535),
        "Serve the report and Prometheus metrics on this port. 0 takes any free one."},
       {"status_host", kPerRank, text(&O::status_host),
        "The address that status_port listens on. 0.0.0.0 lets every host read it."},
       {"profile", kFree, boolean(&O::profile), "Print the time per kernel at the end."},
       {"json", kFree, boolean(&O::json), "Print results as JSON."}}};
}

OptionGroup upload_options() {
  return {"Upload",
          {{"push_to_hub", kFree, boolean(&O::push_to_hub), "Upload the result when the run has finished."},
           {"hub_model_id", kFree, text(&O::hub_model_id),
            "The repository, as NAME or OWNER/NAME. Unset: the name of output_dir."},
           {"hub_revision",
            kFree,
            text(&O::hub_revision),
            "The branch to upload to. Unset: main.",
            {"hub_model_revision"}},
           {.name = "hub_private_repo",
            .policy = kFree,
            .field = boolean(&O::hub_private_repo),
            .help = "Whether a new repository is private. One that exists stays as it is.",
            .may_be_null = true}}};
}

// Only data_mixture is a member of Options. core/data/sources reads the other keys from the settings.
OptionGroup data_set_options() {
  const Field name{.accepts = "a name"};
  const Field list{.arity = Arity::kMany, .accepts = "one or more names"};
  const Field entries{.accepts = "entries"};
  return {
      "Data sets, as TRL and the alignment-handbook name them",
      {{"dataset_name",
        kAlias,
        {.accepts = "a name or a path"},
        "A data set on the Hub, or a local file or folder.",
        {"dataset_id_or_path"}},
       {"dataset_revision", kAlias, name, "The data set's branch, tag or commit on the Hub. Unset: main."},
       {"dataset_config",
        kAlias,
        name,
        "The data set's configuration, or a subfolder.",
        {"dataset_config_name"}},
       {"dataset_train_split", kAlias, name,
        "The split to train on, or a slice such as train[:10%]. Unset: train."},
       {"dataset_test_split", kAlias, name, "The split or slice to evaluate on. Unset: test."},
       {"datasets", kAlias, entries, "TRL's list of data sets to mix."},
       {"test_split_size",
        kAlias,
        {.accepts = "a number"},
        "With datasets, the rows to hold out for evaluation, as a share or a number."},
       {"dataset_mixture", kAlias, entries, "The handbook's form of datasets."},
       {"dataset_mixer", kAlias, entries, "The handbook's older form, a share for each data set."},
       {"dataset_splits", kAlias, list, "The splits of dataset_mixer. Unset: train and test."},
       {"dataset_configs", kAlias, list, "A configuration for each data set of dataset_mixer."},
       {"data_mixture", kLocatesData, text(&O::data_mixture),
        "The data sets that the keys above select, pinned to the Hub's commits. summary.json records it, so "
        "that a run can be repeated."}}};
}

}  // namespace

const std::vector<OptionGroup>& option_table() {
  static const std::vector<OptionGroup> table{
      model_options(), data_options(),      data_set_options(),   qlora_options(),      preference_options(),
      batch_options(), optimiser_options(), evaluation_options(), generation_options(), device_options(),
      fault_options(), slurm_options(),     output_options(),     upload_options()};
  return table;
}

const std::vector<OptionSpec>& options_of_group(std::string_view title) {
  return std::ranges::find(option_table(), title, &OptionGroup::title)->options;
}

std::vector<std::string> options_with(OptionPolicy policy) {
  std::vector<std::string> names;
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (option.policy.value == policy) names.emplace_back(option.name);
    }
  }
  return names;
}

bool may_differ_between_ranks(const std::string& name) {
  const OptionPolicy policy = find_option(name)->policy.value;
  return policy == kLocatesData || policy == kFixesPlan || policy == kPerRank;
}

Words data_set_keys() { return {"dataset_name", "datasets", "dataset_mixer", "dataset_mixture"}; }

const OptionSpec* find_option(std::string_view name) {
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (option.name == name || std::ranges::count(option.old_names, name) > 0) return &option;
    }
  }
  return nullptr;
}

}  // namespace ringtune
