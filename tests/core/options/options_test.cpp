#include <nlohmann/json.hpp>

#include "core/options/describe.h"
#include "core/options/foreign_keys.h"
#include "core/options/parse.h"
#include "core/options/table.h"
#include "core/support/environment.h"
#include "core/support/units.h"
#include "core/support/words.h"
#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

Options parse(const std::string& flags, const std::string& yaml = "") {
  const TemporaryFolder folder;
  Words arguments;
  if (!yaml.empty()) arguments.push_back(folder.write("run.yaml", yaml));
  for (const std::string& word : split_words(flags)) arguments.push_back(word);
  return parse_options(arguments);
}

std::string fault(const std::string& flags, const std::string& yaml = "") {
  return rejection([&] { parse(flags, yaml); });
}

TEST(Options, ReadsEveryFormOfFlag) {
  const Options options = parse(
      "--learning-rate=3e-4 --max_steps -1 --use_rslora --shuffle FALSE --no_load_in_4bit --train_file a,b c "
      "--lora_target_modules q_proj,k_proj v_proj --memory_limit 12GiB --global_batch_size 1e3 "
      "--output_dir=a=b --seed 9007199254740993 --lora_r 4 --lora_r 8");
  EXPECT_EQ(options.learning_rate, 3e-4);
  EXPECT_EQ(options.max_steps, -1);
  EXPECT_TRUE(options.use_rslora);
  EXPECT_FALSE(options.shuffle);
  EXPECT_FALSE(options.load_in_4bit);
  EXPECT_THAT(options.train_file, ElementsAre("a,b", "c"));
  EXPECT_THAT(options.lora_target_modules, ElementsAre("q_proj", "k_proj", "v_proj"));
  EXPECT_EQ(options.memory_limit, 12 * kGiB);
  EXPECT_EQ(options.global_batch_size, 1000);
  EXPECT_EQ(options.output_dir, "a=b");
  EXPECT_EQ(options.seed, 9007199254740993);
  EXPECT_EQ(options.lora_r, 8);
}

TEST(Options, ReadsATrlRecipe) {
  const Options options = parse("", R"(
model_name_or_path: some/model
torch_dtype: float32
bf16: True
attn_implementation: flash_attention_2
max_seq_length: 2_048
dataset_text_field: "None"
warmup_ratio: 0.1
lora_target_modules: all-linear
use_peft: yes
use_bnb_nested_quant: false
evaluation_strategy: no
report_to: []
resume_from_checkpoint: null
train_file:
  - a.jsonl
)");
  EXPECT_EQ(options.dtype, Precision::kBfloat16);
  EXPECT_EQ(options.attn_implementation, AttentionChoice::kFlash);
  EXPECT_EQ(options.max_length, 2048);
  EXPECT_EQ(options.text_column, "None");
  EXPECT_EQ(options.warmup_steps, 0.1);
  EXPECT_THAT(options.lora_target_modules, IsEmpty());
  EXPECT_FALSE(options.bnb_4bit_use_double_quant);
  EXPECT_THAT(options.train_file, ElementsAre("a.jsonl"));
}

TEST(Options, EachChoiceNamesItsEnumerator) {
  for (const auto& [word, scheduler] : {std::pair{"linear", LrSchedulerType::kLinear},
                                        {"cosine", LrSchedulerType::kCosine},
                                        {"cosine_with_restarts", LrSchedulerType::kCosineWithRestarts},
                                        {"polynomial", LrSchedulerType::kPolynomial},
                                        {"constant", LrSchedulerType::kConstant},
                                        {"constant_with_warmup", LrSchedulerType::kConstantWithWarmup},
                                        {"inverse_sqrt", LrSchedulerType::kInverseSqrt}}) {
    EXPECT_EQ(parse("", std::string("lr_scheduler_type: ") + word).lr_scheduler_type, scheduler);
  }
  EXPECT_EQ(parse("--device cuda").device, DeviceChoice::kCuda);
  EXPECT_EQ(parse("--no_cuda").device, DeviceChoice::kCpu);
  EXPECT_EQ(parse("--attn_implementation sdpa").attn_implementation, AttentionChoice::kAuto);
  EXPECT_EQ(parse("--attn_implementation efficient").attn_implementation, AttentionChoice::kEfficient);
}

TEST(Options, ReadsOptimisers) {
  EXPECT_EQ(parse("--optim adamw_hf").optim, Optim::kAdamW);
  EXPECT_EQ(parse("--optim adamw_bnb_8bit").optim, Optim::kAdamW8Bit);
  EXPECT_EQ(parse("--optim paged_adamw_8bit").optim, Optim::kPagedAdamW8Bit);
  EXPECT_EQ(parse("--optim paged_adamw_32bit").optim, Optim::kPagedAdamW32Bit);
}

TEST(Options, ReadsTrainersWordsForCheckpoints) {
  EXPECT_EQ(parse("--resume_from_checkpoint True").resume_from_checkpoint, "auto");
  EXPECT_EQ(parse("", "resume_from_checkpoint: false").resume_from_checkpoint, "");
  EXPECT_EQ(parse("--resume_from_checkpoint out/checkpoint-3").resume_from_checkpoint, "out/checkpoint-3");
  EXPECT_EQ(parse("", "save_strategy: no").save_strategy, SaveStrategy::kNever);
  EXPECT_EQ(parse("--ddp_timeout 180000000").stall_timeout, 180'000'000);
}

TEST(Options, FlagsOverrideTheFileUnderAnySpelling) {
  EXPECT_EQ(parse("--max_seq_length 9", "max_length: 5").max_length, 9);
  EXPECT_EQ(parse("--max_length None", "max_seq_length: 5").max_length, std::nullopt);
  EXPECT_EQ(parse("--warmup_steps 7", "warmup_ratio: 0.5").warmup_steps, 7);
  EXPECT_EQ(parse("--warmup_ratio 0", "warmup_steps: 7").warmup_steps, 0);
  EXPECT_EQ(parse("--device cuda", "use_cpu: true").device, DeviceChoice::kCuda);
  EXPECT_EQ(parse("--fp16", "bf16: true").dtype, Precision::kFloat16);
  EXPECT_EQ(parse("--torch_dtype float32", "bf16: true").dtype, Precision::kFloat32);
  EXPECT_EQ(parse("--no_bf16", "bf16: true\ndtype: float32").dtype, Precision::kFloat32);
  EXPECT_NO_THROW(parse("--packing false --deepspeed null", "packing: true\ndeepspeed: a.json"));
}

TEST(Options, SettlesSeveralWaysToSetOneOption) {
  EXPECT_EQ(parse("--bf16 false").dtype, Precision::kAuto);
  EXPECT_EQ(parse("--fp16 --bf16 false --bnb_4bit_compute_dtype bfloat16").dtype, Precision::kFloat16);
  EXPECT_EQ(parse("--bnb_4bit_compute_dtype float16 --dtype float32").dtype, Precision::kFloat16);
  EXPECT_EQ(parse("--warmup_steps 10 --warmup_ratio 0").warmup_steps, 10);
  EXPECT_EQ(parse("--warmup_steps 0 --warmup_ratio 0.25").warmup_steps, 0.25);
  EXPECT_EQ(parse("--device auto --use_cpu").device, DeviceChoice::kCpu);
}

TEST(Options, RecordsWhatWasGiven) {
  EXPECT_THAT(
      parse("--max_seq_length 9 --bf16 --use_cpu false --data_seed null", "lora_r: 4\ndata_seed: 1").given,
      UnorderedElementsAre("max_length", "dtype", "lora_r"));
}

TEST(Options, TakesTheFileAfterConfigToo) {
  const TemporaryFolder folder;
  const std::string file = folder.write("run.json", "\xEF\xBB\xBF{\r\n\t\"lora_r\": 4\r\n}");
  EXPECT_EQ(parse("--seed 1 --config " + file).lora_r, 4);
  EXPECT_THAT(fault("--config " + file, "seed: 1"), HasSubstr("both given as the configuration"));
}

TEST(Options, RefusesBadFlagsByName) {
  for (const auto& [flags, message] : {
           std::pair{"--bnb_4bit_compute_type x", "Did you mean bnb_4bit_compute_dtype?"},
           {"--lr 1", "Did you mean learning_rate?"},
           {"--epochs 1", "Did you mean num_train_epochs?"},
           {"--zzzzzzzz", "--zzzzzzzz is an unknown option. `ringtune train --help=all`"},
           {"-seed 1", "as in --seed"},
           {"--fp8 --use_peft false", "is for frozen weights"},
           {"--no_gradient_checkpointing --recomputed_blocks 2", "contradicts"},
           {"--use_dora", "--use_dora is not supported. The adapter is plain LoRA."},
           {"--optim adafactor", "adamw_torch, adamw_8bit, paged_adamw_8bit or paged_adamw_32bit"},
           {"--eval_strategy no --early_stopping_patience 2", "contradicts"},
           {"--ignore_data_skip", "goes on with the next row"},
           {"--max_new_tokens 2 --min_new_tokens 3", "contradicts"},
           {"--lora_rank 8", "Did you mean lora_r?"},
           {"--dataloader_num_worker 8", "is an unknown option. `ringtune train --help=all`"},
           {"--lora_dropout 1", "must be a number of at least 0 and below 1"},
           {"--learning_rate nan", "--learning_rate is \"nan\""},
           {"--learning_rate -1e-4", "at least 0"},
           {"--learning_rate null", "--learning_rate needs a value"},
           {"--learning_rate --seed 1", "--learning_rate needs a value"},
           {"--output_dir=", "non-empty"},
           {"--lora_r 0", "from 1 to"},
           {"--lora_r 1.5", "a whole number"},
           {"--lora_r 4 8", "takes one value"},
           {"--logging_steps 2.5", "or a share between 0 and 1"},
           {"--logging_steps 0", "above 0"},
           {"--shuffle maybe", "true or false"},
           {"--no_shuffle true", "takes no value"},
           {"--memory_limit lots", "such as 12GiB"},
           {"--truncation left", "keep_start, keep_end, drop or error"},
           {"--lora_target_modules all-linear q_proj", "all-linear alone"},
           {"--train_file a --train_file b", "given twice"},
           {"--bf16 --fp16", "--fp16 contradicts --bf16"},
           {"--use_cpu --device cuda", "--use_cpu contradicts --device"},
           {"--warmup_steps 5 --warmup_ratio 0.1", "contradicts"},
           {"--max_length 5 --max_seq_length 6", "contradicts"},
           {"--text_column a --completion_column b", "contradicts"},
           {"--label_column a --prompt_column b", "contradicts"},
           {"--text_column a --summary_column b --prompt_template c", "contradicts --text_column"},
           {"--use_peft false --load_in_4bit", "contradicts"},
           {"--use_peft false --adapter a", "ringtune merge"},
           {"--eval_file a --eval_split 0.1", "contradicts"},
           {"--prompt_column a --completion_column a", "the same column"},
           {"absent.yaml", "cannot read absent.yaml"},
       }) {
    EXPECT_THAT(fault(flags), HasSubstr(message)) << flags;
  }
}

TEST(Options, RefusesBadFilesByLine) {
  for (const auto& [yaml, message] : {
           std::pair{"seed: 1\nlora_rr: 4", "run.yaml:2: lora_rr is an unknown option. Did you mean lora_r?"},
           {"seed: 1\n\nseed: 1", "run.yaml:3: seed is already set on line 1"},
           {"seed: 1\nlora_r: [1, 2]", "run.yaml:2: lora_r takes one value"},
           {"train_file:\n  a: b", "run.yaml:1: train_file holds nested values"},
           {"rank_pattern:\n  q_proj: 3", "run.yaml:1: rank_pattern is not supported"},
           {"model_init_kwargs:\n  dtyp: auto", "run.yaml:2: model_init_kwargs.dtyp is an unknown option"},
           {"dtype: fp16\nmodel_init_kwargs: {dtype: bf16}", "contradicts"},
           {"accelerator_config: some.json", "must hold `name: value` entries"},
           {"seed: &again [*again]", "nested more than 8 deep"},
           {"seed: 1\n  lora_r: 4", "run.yaml:2: this is not valid YAML"},
           {"seed:\u00A01\nlora_r: 4", "run.yaml:1: this is not valid YAML, and holds a no-break space"},
           {"```yaml\nseed: 1\n```", "run.yaml:1: this is not valid YAML, and holds a Markdown fence"},
           {"env:\n\ta: b\n\tc: d", "is indented with a tab"},
           {"- seed", "run.yaml:1: a configuration holds options"},
           {"seed: 1\n---\nlora_r: 4", "run.yaml:3: a second YAML document"},
       }) {
    EXPECT_THAT(fault("", yaml), HasSubstr(message)) << yaml;
  }
  EXPECT_THAT(fault("", "seed: " + std::string(100'000, '[')), HasSubstr("not valid YAML"));
}

TEST(Options, ExpandsTheHomeFolderInEveryPath) {
  const std::string home = expand_home("~");
  ASSERT_TRUE(home.starts_with('/'));
  const Options options = parse("--output_dir=~/out --eos_token ~/", R"(
model_name_or_path: ~/model
cache_dir: ~/cache
adapter: ~/adapter
train_file: [~/a, b/~]
eval_file: ~/eval
predict_file: ~/predict
)");
  EXPECT_EQ(options.output_dir, home + "/out");
  EXPECT_EQ(options.model_name_or_path, home + "/model");
  EXPECT_EQ(options.cache_dir, home + "/cache");
  EXPECT_EQ(options.adapter, home + "/adapter");
  EXPECT_THAT(options.train_file, ElementsAre(home + "/a", "b/~"));
  EXPECT_THAT(options.eval_file, ElementsAre(home + "/eval"));
  EXPECT_THAT(options.predict_file, ElementsAre(home + "/predict"));
  EXPECT_EQ(options.eos_token, "~/");
}

TEST(Options, JsonReadsBack) {
  for (const char* flags :
       {"",
        "--train_file a b --fp16 --memory_limit 1.5GB --warmup_ratio 0.03 --eos_token 😀\\\" "
        "--no_gradient_checkpointing --lora_target_modules q_proj --truncation drop"}) {
    const nlohmann::ordered_json json = options_as_json(parse(flags));
    EXPECT_EQ(options_as_json(parse("", json.dump(2))), json);
  }
  const nlohmann::ordered_json json = options_as_json(parse("--fp16 --max_seq_length 7"));
  EXPECT_EQ(json["dtype"], "float16");
  EXPECT_EQ(json["max_length"], 7);
  EXPECT_TRUE(json["nproc"].is_null());
}

TEST(Options, NamesOnlyTheDefaultsInForce) {
  const std::string rate = "learning_rate 0.0002 (TRL: 2e-05)";
  EXPECT_THAT(defaults_that_differ_from_trl(parse("")),
              AllOf(Contains(rate), Contains("use_peft true (TRL: false)")));
  EXPECT_THAT(defaults_that_differ_from_trl(parse("--learning_rate 2e-4")), Not(Contains(rate)));
  EXPECT_THAT(defaults_that_differ_from_trl(parse("--no_load_in_4bit")), Not(Contains(HasSubstr("4bit"))));
  Options settled = parse("");
  settled.dtype = Precision::kBfloat16;
  EXPECT_THAT(defaults_that_differ_from_trl(settled), Not(Contains(HasSubstr("dtype"))));
}

void change(std::string& text) { text += 'x'; }
void change(Words& words) { words.emplace_back("x"); }
void change(bool& truth) { truth = !truth; }
void change(Truncation& truncation) { truncation = Truncation::kDrop; }
template <class T>
void change(std::optional<T>& unset) {
  unset = T{1};
}

TEST(Options, EveryDataOptionButTheFilesKeysTheTokenCache) {
  DataOptions options;
  // A new member does not compile until it is listed here.
  auto& [train_file, eval_file, predict_file, prompt, system_prompt, data_mixture, max_train_samples,
         max_eval_samples, max_predict_samples, encoding, text_column, text_pair_column, label_column,
         label_columns, labels, ignored_labels, prompt_column, prompt_template, completion_column,
         messages_column, chosen_column, rejected_column, source_prefix, source_lang, target_lang,
         keep_columns, max_length, max_target_length, max_prompt_length, max_completion_length, text_stride,
         truncation, packing, packing_strategy, completion_only_loss, assistant_only_loss, as_chat,
         chat_template, eos_token, additional_special_tokens, train_selection, eval_selection,
         fetched_template, is_truncation_given, prefers_text_column] = options;
  const auto key_with_changed = [&](auto& member) {
    options = {};
    change(member);
    return settings_that_shape_data(options);
  };
  const auto keys_with_changed = [&](auto&... members) { return Words{key_with_changed(members)...}; };
  const std::string unchanged = settings_that_shape_data({});

  const Words keys = keys_with_changed(
      encoding, text_column, text_pair_column, label_column, label_columns, labels, ignored_labels,
      prompt_column, completion_column, messages_column, source_prefix, source_lang, target_lang,
      keep_columns, max_length, max_target_length, text_stride, truncation, completion_only_loss,
      assistant_only_loss, as_chat, chat_template, eos_token, additional_special_tokens, prefers_text_column,
      chosen_column, rejected_column, max_prompt_length, max_completion_length, max_train_samples,
      max_eval_samples, max_predict_samples, prompt_template);
  EXPECT_THAT(keys, Not(Contains(unchanged)));
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
  // The cache goes by what the files hold, and by the rules and selections that the other members lead to.
  EXPECT_THAT(keys_with_changed(train_file, eval_file, predict_file, is_truncation_given),
              testing::Each(unchanged));
}

TEST(Options, RanksMayDifferOnlyInPathsLimitsAndPlans) {
  Words free_to_differ;
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      if (may_differ_between_ranks(std::string(option.name))) free_to_differ.emplace_back(option.name);
    }
  }
  EXPECT_THAT(free_to_differ,
              testing::UnorderedElementsAreArray(split_words(
                  "ref_model tokenizer_name_or_path data_mixture prompt model_name_or_path cache_dir adapter "
                  "train_file eval_file predict_file output_file "
                  "per_device_eval_batch_size output_dir logging_dir status_host resume_from_checkpoint "
                  "nproc attn_implementation memory_limit host_memory_limit micro_batch_tokens "
                  "gradient_checkpointing recomputed_blocks stream_weights activation_offloading "
                  "offload_optimizer mlp_tile_tokens loss_chunk_tokens keep_expanded_weights")));
}

TEST(Options, EveryNameIsUniqueAndDocumented) {
  const std::string help = options_help();
  const std::string page = options_markdown();
  EXPECT_TRUE(page.starts_with("# Options\n"));
  for (const OptionGroup& group : option_table()) {
    for (const OptionSpec& option : group.options) {
      const std::string name(option.name);
      EXPECT_EQ(find_option(name), &option) << name;
      for (const std::string_view old_name : option.old_names)
        EXPECT_EQ(find_option(old_name), &option) << name;
      EXPECT_THAT(help, HasSubstr("  --" + name + " "));
      EXPECT_THAT(page, HasSubstr("| `" + name + "` |"));
    }
  }
  std::set<std::string> foreign;
  const auto check = [&](std::string_view names, bool shares_name_with_option) {
    for (const std::string& name : split_words(names)) {
      EXPECT_TRUE(foreign.insert(name).second) << name;
      EXPECT_EQ(find_option(name) != nullptr, shares_name_with_option) << name;
      EXPECT_THAT(page, HasSubstr("`" + name + "`"));
    }
  };
  for (const RefusedKeys& keys : refused_keys()) check(keys.names, false);
  for (const IgnoredKeys& keys : ignored_keys()) {
    // A key that is ignored at some values is an option at the others, or refused.
    const bool is_otherwise_refused = !keys.values.empty() && foreign.contains(std::string(keys.names));
    if (!is_otherwise_refused) check(keys.names, !keys.values.empty());
  }
}

}  // namespace
}  // namespace ringtune
