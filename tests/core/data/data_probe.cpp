// data_probe MODEL_FOLDER EMBEDDING_ROWS MAX_POSITIONS THREADS [CONFIG.yaml] [--option value]...
// Prints the prepared data as lines of JSON: one about the whole, then one for each row.
// The file option that is given picks the purpose. predict_with_generate keeps the answers, and eval_split
// adds the held-out rows. When the task is left open, there are no rows.
// With 0 EMBEDDING_ROWS, the table fits the tokenizer. With both train_file and eval_file, it counts shared
// rows.
#include <array>
#include <iostream>

#include "core/data/prepare.h"
#include "core/data/store/split.h"
#include "core/options/parse.h"
#include "core/support/json.h"
#include "core/support/log.h"

namespace ringtune {
namespace {

std::optional<Path> if_present(const Path& path) { return exists(path) ? std::optional(path) : std::nullopt; }

TextModel read_model(std::span<const std::string> arguments) {
  const Path folder = arguments[0];
  TextModel model{folder / "tokenizer.json",
                  if_present(folder / "tokenizer_config.json"),
                  if_present(folder / "special_tokens_map.json"),
                  {},
                  std::stoll(arguments[1]),
                  std::stoll(arguments[2])};
  if (model.embedding_rows == 0)
    model.embedding_rows = Tokenizer(model.tokenizer_json, model.tokenizer_config).size();
  model.chat_template_jinja = if_present(folder / "chat_template.jinja");
  if (const auto path = if_present(folder / "config.json")) {
    const JsonFields config(*path);
    model.config_eos_ids = {static_cast<TokenId>(config.require<int64_t>("eos_token_id"))};
    model.config_bos_id = config.find<int64_t>("bos_token_id");
  }
  return model;
}

bool is_encoder_decoder(const Path& folder) {
  const std::optional<Path> config = if_present(folder / "config.json");
  return config && JsonFields(*config).get("is_encoder_decoder", false);
}

DataRole role_of(const Options& options) {
  if (!options.predict_file.empty()) return DataRole::kPredict;
  return options.eval_file.empty() ? DataRole::kTrain : DataRole::kEvaluate;
}

// The usual task for each RowFormat.
constexpr std::array<std::string_view, 3> kTasks{"causal_lm", "seq2seq", "classification"};

std::optional<RowFormat> format_of(const Options& options, const Path& model_folder) {
  if (options.task == kAutoTask) {
    const auto format = infer_row_format(options, role_of(options), is_encoder_decoder(model_folder));
    // It shows what supervised tuning makes of preference data. The program's own tests cover the rest.
    return is_preference(format.value_or(RowFormat::kText)) ? RowFormat::kText : format;
  }
  return static_cast<RowFormat>(std::ranges::find(kTasks, options.task) - kTasks.begin());
}

Json indices_of(const Dataset& data) {
  Json indices = Json::array();
  for (int64_t index = 0; index < data.size(); ++index) indices.push_back(data.row(index).index);
  return indices;
}

Json summary_of(const PreparedData& data, const Options& options) {
  Json summary{{"description", data.description},
               {"warnings", data.warnings},
               {"fingerprint", data.fingerprint},
               {"max_length", data.max_length},
               {"eos_id", data.eos_id},
               {"chat_template", data.chat_template},
               {"rows_that_teach_eos", data.rows_that_teach_eos},
               {"longest_row", data.dataset.longest_row()},
               {"total_tokens", data.dataset.total_tokens()},
               {"labels", Json::array()}};
  for (const auto& [name, place, rows, number] : data.labels)
    summary["labels"].push_back(Json::array({name, place, rows}));
  if (options.eval_split > 0) {
    const Split split = hold_out(data.dataset, options.eval_split, options.seed);
    summary["trained_on"] = indices_of(split.train);
    summary["held_out"] = indices_of(split.eval);
    summary["left_out"] = split.left_out;
    summary["held_out_tokens"] = split.eval.total_tokens();
  }
  return summary;
}

Json json_of(const Row& row) {
  Json sequences = Json::array();
  for (const auto& [ids, trained] : row.sequences) {
    sequences.push_back({{"ids", std::vector(ids.begin(), ids.end())},
                         {"trained", std::vector(trained.begin(), trained.end())}});
  }
  return {{"sequences", sequences},
          {"label", row.label},
          {"prompt_tokens", row.prompt_tokens},
          {"continues_previous", row.continues_previous},
          {"carried", row.carried}};
}

void probe(std::span<const std::string> arguments) {
  if (arguments.size() < 4)
    reject("usage: data_probe MODEL EMBEDDING_ROWS MAX_POSITIONS THREADS [OPTION]...");
  const Options options = parse_options(arguments.subspan(4));
  TextModel model = read_model(arguments);
  model.has_random_weights = options.random_init;
  const std::optional<RowFormat> format = format_of(options, arguments[0]);
  const DataRequest request{
      role_of(options), {format.value_or(RowFormat::kText)}, options.predict_with_generate.value_or(false)};
  const PreparedData data =
      format ? prepare_data(options, request, model, std::stoi(arguments[3])) : PreparedData();

  Json summary = summary_of(data, options);
  summary["task"] = format ? kTasks.at(static_cast<size_t>(*format)) : kAutoTask;
  if (!options.train_file.empty() && !options.eval_file.empty()) {
    const PreparedData train = prepare_data(options, {DataRole::kTrain, request.rows}, model, 1);
    summary["shared_rows"] = count_shared_rows(train.dataset, data.dataset);
  }
  std::cout << summary << '\n';
  for (int64_t index = 0; index < data.dataset.size(); ++index)
    std::cout << json_of(data.dataset.row(index)) << '\n';
}

}  // namespace
}  // namespace ringtune

int main(int count, char** arguments) {
  try {
    ringtune::probe(std::vector<std::string>(arguments + 1, arguments + count));
    return 0;
  } catch (const ringtune::Error& error) {
    ringtune::log::error(error.what());
    return static_cast<int>(error.status());
  } catch (const std::exception& error) {
    ringtune::log::error(error.what());
    return 1;
  }
}
