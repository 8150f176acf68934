#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "core/options/output_options.h"
#include "core/support/activity.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"
#include "launcher/job/job.h"

namespace ringtune {
namespace {

constexpr int64_t kRowsShown = 5;
constexpr TokenId kUntrained = -100;

std::vector<TokenId> labels_of(const Sequence& sequence) {
  std::vector<TokenId> labels(sequence.ids.size());
  std::ranges::transform(sequence.ids, sequence.trained, labels.begin(),
                         [](TokenId id, uint8_t trained) { return trained != 0 ? id : kUntrained; });
  return labels;
}

void print_for_programs(const Job& job) {
  const RowFormat format = job.task_type->rows.format;
  for (int64_t index = 0; index < job.data.size(); ++index) {
    const Row row = job.data.row(index);
    std::vector<std::string> fields;
    const auto add = [&](std::string_view name, std::span<const TokenId> ids) {
      fields.push_back(fmt::format("\"{}\":[{}]", name, fmt::join(ids, ",")));
    };
    if (format == RowFormat::kPairs) {
      add("chosen_ids", row.sequences.front().ids);
      add("chosen_labels", labels_of(row.sequences.front()));
      add("rejected_ids", row.sequences.back().ids);
      add("rejected_labels", labels_of(row.sequences.back()));
    } else {
      add("input_ids", row.sequences.front().ids);
      if (format != RowFormat::kLabelledText) add("labels", labels_of(row.sequences.back()));
    }
    if (const OrderedJson label = job.task->label_of(row); !label.is_null())
      fields.push_back("\"label\":" + label.dump());
    fmt::print("{{{}}}\n", fmt::join(fields, ","));
  }
}

std::string marked(const std::string& text, bool colour) {
  return colour ? "\x1b[1;32m" + text + "\x1b[0m" : "⟦" + text + "⟧";
}

std::string highlighted(const Sequence& sequence, const Tokenizer& tokenizer, bool colour) {
  const std::string whole = tokenizer.decode(sequence.ids);
  std::string text;
  size_t shown = 0;
  for (size_t end = 1; end <= sequence.ids.size(); ++end) {
    const bool trained = sequence.trained[end - 1] != 0;
    if (end < sequence.ids.size() && (sequence.trained[end] != 0) == trained) continue;
    // A run of tokens decodes differently alone, so its end is found from all the text before it.
    size_t boundary =
        std::ranges::mismatch(whole, tokenizer.decode(sequence.ids.first(end))).in1 - whole.begin();
    const auto is_inside_letter = [&] { return static_cast<unsigned char>(whole[boundary]) / 64 == 2; };
    while (boundary > shown && is_inside_letter()) --boundary;
    boundary = std::max(boundary, shown);
    const std::string piece = log::printable(whole.substr(shown, boundary - shown));
    shown = boundary;
    text += trained ? marked(piece, colour) : piece;
  }
  return text;
}

void print_for_people(const Job& job) {
  const Tokenizer tokenizer = job.tokenizer.load();
  const bool colour = log::takes_colour(STDOUT_FILENO);
  const TaskData& data = job.data;
  log::note(colour ? "Trained text is green." : "Trained text is between ⟦ and ⟧.");
  for (int64_t index = 0; index < std::min(data.size(), kRowsShown); ++index) {
    const Row row = data.row(index);
    const Example example = job.task->example_of(row);
    fmt::print("\n--- row {} of {}: {} tokens, {} trained\n", index + 1, data.size(), example.tokens(),
               example.targets.size());
    for (const Sequence& sequence : row.sequences) {
      if (job.task_type->rows.format == RowFormat::kPairs)
        fmt::print("{}:\n", &sequence == &row.sequences.front() ? "chosen" : "rejected");
      fmt::print("{}\n", highlighted(sequence, tokenizer, colour));
    }
    if (const OrderedJson label = job.task->label_of(row); !label.is_null())
      fmt::print("{}\n",
                 marked(log::printable(label.is_string() ? label.get<std::string>() : label.dump()), colour));
  }
}

}  // namespace

void preview(const Invocation& invocation) {
  const Job job = open_job(invocation.world, invocation.options, {JobKind::kTrain});
  const activity::ExpectedWait expected;  // the reader may be a pager
  as_first_rank(invocation.world,
                [&] { (invocation.options.output().json ? print_for_programs : print_for_people)(job); });
}

}  // namespace ringtune
