#include "core/report/report_page.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>

#include "core/report/chart.h"
#include "core/report/html.h"
#include "core/report/plotted.h"
#include "core/support/json.h"
#include "core/support/units.h"

namespace ringtune {
namespace {

Html overview(const OrderedJson& summary) {
  const auto steps = summary.at("steps").get<int64_t>();
  const auto total = summary.at("total_steps").get<int64_t>();
  const auto seconds = summary.at("train_seconds").get<double>();
  Html tiles;
  const auto add = [&](std::string_view title, const std::string& value) {
    tiles += html("<div><dt>{}</dt><dd>{}</dd></div>", title, value);
  };
  add("Step", fmt::format("{} of {}", steps, total));
  add("Tokens/s", fmt::format("{:.0f}", summary.at("tokens_per_second").get<double>()));
  add("Trained for", format_duration(seconds));
  if (summary.at("status") == "running" && steps > 0)
    add("Left", format_duration(seconds / static_cast<double>(steps) * static_cast<double>(total - steps)));
  add("Peak memory", format_bytes(summary.at("peak_memory_bytes").get<int64_t>()));
  if (summary.at("skipped_steps") != 0) add("Skipped steps", unquoted_text(summary.at("skipped_steps")));
  const OrderedJson evaluation = summary.value("last_evaluation", OrderedJson::object());
  for (const auto& [key, title] : {std::pair("eval_accuracy", "Accuracy"),
                                   {"eval_rewards/accuracies", "Reward accuracy"},
                                   {"eval_baseline_accuracy", "Always answering the largest class"}}) {
    if (evaluation.value(key, OrderedJson()).is_number())
      add(title, fmt::format("{:.3f}", evaluation.at(key).get<double>()));
  }
  for (const auto& [key, title] :
       {std::pair("eval_mse", "Mean squared error"), {"eval_baseline_mse", "Always answering the mean"}}) {
    if (const OrderedJson value = evaluation.value(key, OrderedJson()); value.is_number())
      add(title, fmt::format("{:.4g}", value.get<double>()));
  }
  if (summary.contains("best_evaluation"))
    add("Best evaluation", "step " + unquoted_text(summary.at("best_evaluation").at("step")));
  return html(R"(<progress value="{}" max="{}"></progress><dl class="tiles">{}</dl>)", steps, total, tiles);
}

Html charts(const RunView& view, std::span<const Plotted> wanted) {
  Html figures;
  for (const auto& [name, title, starts_at_zero] : wanted) {
    const auto found = view.curves.find(name);
    if (found == view.curves.end()) continue;
    const Curve& curve = found->second;
    std::string remarks = curve.points().empty() ? "no value" : fmt::format("last {:.5g}", curve.last());
    if (curve.values_per_point() > 1) remarks += fmt::format("; means of {}", curve.values_per_point());
    if (curve.not_finite() > 0) remarks += fmt::format("; {} not finite", curve.not_finite());
    std::vector<const Curve*> curves{&curve};
    Html key;
    if (const auto held_out = view.curves.find("eval_loss");
        found->first == "loss" && held_out != view.curves.end()) {
      curves.push_back(&held_out->second);
      key = html(R"( <small class="key c1">● evaluation</small>)");
    }
    figures +=
        html(R"(<figure id="{}"><figcaption>{} <small>{}</small>{}</figcaption>{}</figure>)", name, title,
             remarks, key, Html{line_chart(curves, view.summary.at("steps").get<int64_t>(), starts_at_zero)});
  }
  return figures.markup.empty() ? figures : html(R"(<div class="columns">{}</div>)", figures);
}

Html answers(const std::vector<Sample>& samples) {
  if (samples.empty()) return {};
  Html rows = cells("th", "Held-out prompt", "Before training", "After the last step");
  for (const Sample& sample : samples)
    rows +=
        cells("td", sample.prompt, sample.before.value_or("(not asked)"), sample.after.value_or("(not yet)"));
  return html(R"(<table id="samples">{}</table><small>The start of each answer, without sampling.</small>)",
              rows);
}

Html confusions(const OrderedJson& summary) {
  const OrderedJson found =
      summary.value(OrderedJson::json_pointer("/last_evaluation/eval_confusions"), OrderedJson());
  if (found.is_null()) return {};
  if (found.empty()) return html("<p>The last evaluation made no mistake.</p>");
  Html rows = cells("th", "Label", "Predicted as", "Rows");
  for (const OrderedJson& pair : found)
    rows += cells("td", unquoted_text(pair.at("label")), unquoted_text(pair.at("predicted")),
                  unquoted_text(pair.at("rows")));
  return html(R"(<table id="confusions">{}</table><small>In the last evaluation.</small>)", rows);
}

Html warnings(const OrderedJson& summary) {
  Html items;
  for (const OrderedJson& warning : summary.value("warnings", OrderedJson::array()))
    items += html("<p>{}</p>", unquoted_text(warning));
  return items.markup.empty() ? items : html(R"(<div id="warnings">{}</div>)", items);
}

Html classes(const RunView& view) {
  constexpr size_t kShown = 200;
  const auto& all = view.outline.class_rows;
  if (all.empty()) return {};
  const OrderedJson evaluation = view.summary.value("last_evaluation", OrderedJson::object());
  const auto evaluated = [&](const char* key, const std::string& name) -> std::string {
    if (!evaluation.contains(key)) return "";
    const OrderedJson value = evaluation.at(key).value(name, OrderedJson());
    if (value.is_number_float()) return fmt::format("{:.3f}", value.get<double>());
    return value.is_null() ? "" : unquoted_text(value);
  };
  Html rows = cells("th", "Class", "Training rows", "Evaluation rows", "Precision", "Recall", "F1");
  for (const auto& [name, count] : std::span(all).first(std::min(all.size(), kShown)))
    rows +=
        cells("td", name, count, evaluated("eval_class_rows", name), evaluated("eval_class_precision", name),
              evaluated("eval_class_recall", name), evaluated("eval_class_f1", name));
  return html(R"(<table id="classes">{}</table>{})", rows,
              all.size() > kShown ? html("<small>summary.json has all {}.</small>", all.size()) : Html());
}

Html ranks(const OrderedJson& summary) {
  Html rows = cells("th", "Rank", "Host", "Device", "Computing", "Waiting");
  for (int index = 0; const OrderedJson& rank : summary.at("ranks")) {
    const auto seconds = [&](const char* key) { return fmt::format("{:.1f} s", rank.at(key).get<double>()); };
    rows += cells("td", index++, unquoted_text(rank.at("host")), unquoted_text(rank.at("device")),
                  seconds("compute_seconds"), seconds("waiting_seconds"));
  }
  return html(R"(<table id="ranks">{}</table><small>A rank waits for the slowest of each step.</small>)",
              rows);
}

Html memory(const RunOutline& outline) {
  Html rows;
  for (const auto& [use, bytes] : outline.memory) rows += cells("td", use, format_bytes(bytes));
  return html(R"(<table id="memory">{}</table><small>As planned for rank 0.</small>)", rows);
}

Html row_lengths(const RunOutline& outline) {
  if (outline.rows_by_length.empty()) return {};
  int64_t rows = 0;
  for (const auto& [length, count] : outline.rows_by_length) rows += count;
  const auto& [longest, longest_rows] = *outline.rows_by_length.rbegin();
  const std::string remark = longest == outline.max_length
                                 ? fmt::format("{} at the limit of {}", longest_rows, longest)
                                 : fmt::format("the longest has {}", longest);
  return html(
      R"(<figure id="lengths"><figcaption>Input tokens of {} <small>{}</small></figcaption>{}</figure>)",
      count_of(rows, "training row"), remark, Html{histogram(outline.rows_by_length)});
}

Html body(const RunView& view) {
  Html header;
  for (const auto& [title, text] : view.outline.header)
    header += html("<tr><th>{}</th><td>{}</td></tr>", title, text);
  return html(R"({}{}{}{}{}<div class="columns">{}{}{}{}{}</div>{})", overview(view.summary),
              section("Warnings", warnings(view.summary)),
              section("Training, by step", charts(view, kTrainingCurves)),
              section("Evaluation, by step", charts(view, kEvaluationCurves)),
              section("Answers", answers(view.samples)), section("Classes", classes(view)),
              section("Most confused labels", confusions(view.summary)),
              section("Rows", row_lengths(view.outline)), section("Memory", memory(view.outline)),
              section("Ranks", ranks(view.summary)), section("The run", html("<table>{}</table>", header)));
}

}  // namespace

std::string report_page(const RunView& view) {
  const std::string status = unquoted_text(view.summary.at("status"));
  Html page{std::string(kPageHead)};
  if (status == "starting" || status == "running")
    page += html(R"(<meta http-equiv="refresh" content="10">)");
  page += html(
      R"(<title>{0}: {1}</title></head><body><h1>{0}</h1><p><b id="status">{1}</b> <small>as of {2} UTC</small></p>)",
      view.outline.title, status, fmt::format("{:%F %T}", fmt::gmtime(std::time(nullptr))));
  if (view.summary.contains("error"))
    page += html(R"(<p class="error">{}</p>)", unquoted_text(view.summary.at("error")));
  if (view.has_begun()) page += body(view);
  return page.markup + "</body></html>\n";
}

}  // namespace ringtune
