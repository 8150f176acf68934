#include "core/data/sources/export_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cctype>

#include "core/data/sources/split_files.h"
#include "core/support/json.h"
#include "core/support/shell.h"

namespace ringtune {
namespace {

using Weights = DataMixture::Weights;

// People paste the command, and the recipe may be a stranger's: its text only ever appears in these literals.
// JSON's strings and lists are Python's too.
std::string literal(const Json& value) { return json_text(value); }

// The exported files are named after the data set, so that no train.jsonl of the user's is overwritten.
std::string file_stem(const DataMixture& mixture) {
  std::string stem;
  for (const char letter : Path(mixture.parts.front().name).filename().string())
    stem += std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '_';
  return stem.empty() || mixture.parts.size() > 1 ? "mixture" : stem;
}

std::string load_call(const DatasetSource& part, const std::string& split) {
  std::string call;
  if (is_saved_to_disk(part.name)) {
    call = fmt::format("d.load_from_disk({})", literal(part.name));
    if (has_entry(part.name, "dataset_dict.json")) call += fmt::format("[{}]", literal(split));
  } else {
    call = "d.load_dataset(" + literal(part.name);
    if (!part.config.empty()) call += ", " + literal(part.config);
    if (!part.data_dir.empty()) call += ", data_dir=" + literal(part.data_dir);
    if (!part.data_files.empty()) call += ", data_files=" + literal(part.data_files);
    call += fmt::format(", split={})", literal(split));
  }
  return part.columns.empty() ? call : fmt::format("{}.select_columns({})", call, literal(part.columns));
}

std::string joined(const Words& calls) {
  return calls.size() == 1 ? calls.front()
                           : fmt::format("d.concatenate_datasets([{}])", fmt::join(calls, ", "));
}

// Statements that leave the training rows in `rows`.
std::string training_rows(const DataMixture& mixture) {
  const bool is_weighted = mixture.is_weighted();
  Words calls;
  for (const DatasetSource& part : mixture.parts) {
    for (const std::string& split : part.train_splits) {
      std::string call = load_call(part, split);
      if (is_weighted && mixture.weights == Weights::kRandomRows)
        call += fmt::format(".shuffle({})", mixture.seed);
      calls.push_back(is_weighted ? fmt::format("({}, {})", call, part.weight) : call);
    }
  }
  if (!is_weighted) return "rows = " + joined(calls);
  const bool of_mixture = mixture.weights == Weights::kOfMixture;
  return fmt::format("parts = [{}]; {}rows = d.concatenate_datasets([p.select(range({})) for p, w in parts])",
                     fmt::join(calls, ", "), of_mixture ? "n = min(len(p) / w for p, w in parts if w); " : "",
                     of_mixture ? "round(n * w)" : "int(len(p) * w)");
}

}  // namespace

std::string export_advice(const DataMixture& mixture, bool with_eval_splits) {
  const std::string train_file = file_stem(mixture) + "-train.jsonl";
  const std::string eval_file = file_stem(mixture) + "-eval.jsonl";
  std::string program = "import datasets as d; " + training_rows(mixture);
  Words eval_calls;
  if (mixture.test_size) {
    program += fmt::format("; rows, held = rows.train_test_split({}, seed={}).values()", *mixture.test_size,
                           mixture.seed);
    eval_calls = {"held"};
  } else if (with_eval_splits) {
    for (const DatasetSource& part : mixture.parts) {
      for (const std::string& split : part.eval_splits) eval_calls.push_back(load_call(part, split));
    }
  }
  program += fmt::format("; rows.to_json({})", literal(train_file));
  if (!eval_calls.empty()) program += fmt::format("; {}.to_json({})", joined(eval_calls), literal(eval_file));
  return fmt::format(
      "Export it, after `pip install datasets`:\n    python -c {}\n  Then add: --train_file {}{}",
      for_bash(program), train_file, eval_calls.empty() ? "" : " --eval_file " + eval_file);
}

}  // namespace ringtune
