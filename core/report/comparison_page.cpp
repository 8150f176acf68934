#include "core/report/comparison_page.h"

#include <algorithm>

#include "core/report/chart.h"
#include "core/report/html.h"
#include "core/report/plotted.h"
#include "core/support/json.h"

namespace ringtune {
namespace {

Html key_of(std::span<const RunView> runs, size_t index) {
  return html(R"(<span class="key c{}">● {}</span> )", index, runs[index].outline.title);
}

Html shared_charts(std::span<const RunView> runs, std::span<const Plotted> wanted) {
  Html figures;
  for (const auto& [name, title, starts_at_zero] : wanted) {
    std::vector<const Curve*> curves;
    int64_t steps = 0;
    for (const RunView& run : runs) {
      curves.push_back(run.curves.contains(name) ? &run.curves.at(name) : nullptr);
      steps = std::max(steps, run.summary.value("steps", int64_t{0}));
    }
    if (const Html chart{line_chart(curves, steps, starts_at_zero)}; !chart.markup.empty())
      figures += html(R"(<figure id="{}"><figcaption>{}</figcaption>{}</figure>)", name, title, chart);
  }
  return figures.markup.empty() ? figures : html(R"(<div class="columns">{}</div>)", figures);
}

// A row for each field that any run has in this part of its summary, and a column for each run.
Html table(std::span<const RunView> runs, const char* part, bool only_differences) {
  std::vector<OrderedJson> objects;
  OrderedJson names = OrderedJson::object();
  Html head = html("<th></th>");
  for (const RunView& run : runs) {
    head += html("<th>{}</th>", key_of(runs, objects.size()));
    names.update(objects.emplace_back(run.summary.value(part, OrderedJson::object())));
  }
  Html rows;
  for (const auto& field : names.items()) {
    const auto is_alike = [&](const OrderedJson& own) {
      return own.value(field.key(), OrderedJson()) == field.value();
    };
    if (only_differences ? std::ranges::all_of(objects, is_alike) : !field.value().is_number()) continue;
    Html row = html("<th>{}</th>", field.key());
    for (const OrderedJson& own : objects) {
      const OrderedJson value = own.value(field.key(), OrderedJson(""));
      row += html("<td>{}</td>", value.is_number_float() ? fmt::format("{:.5g}", value.get<double>())
                                                         : unquoted_text(value));
    }
    rows += html("<tr>{}</tr>", row);
  }
  return rows.markup.empty() ? rows : html(R"(<table id="{}"><tr>{}</tr>{}</table>)", part, head, rows);
}

}  // namespace

std::string comparison_page(std::span<const RunView> runs) {
  Html keys;
  for (size_t index = 0; index < runs.size(); ++index) keys += key_of(runs, index);
  return html(
             "{0}<title>{1} runs</title></head><body><h1>{1} runs</h1><p>{2}</p>{3}{4}{5}{6}</body></html>\n",
             Html{std::string(kPageHead)}, runs.size(), keys,
             section("Last evaluation", table(runs, "last_evaluation", /*only_differences=*/false)),
             section("Training, by step", shared_charts(runs, kTrainingCurves)),
             section("Evaluation, by step", shared_charts(runs, kEvaluationCurves)),
             section("Options that differ", table(runs, "options", /*only_differences=*/true)))
      .markup;
}

}  // namespace ringtune
