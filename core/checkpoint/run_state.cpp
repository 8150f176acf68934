#include "core/checkpoint/run_state.h"

#include <limits>

#include "core/support/error.h"
#include "core/support/ordered_json.h"

namespace ringtune {
namespace {

// The format: each field by its JSON pointer. `State` is RunState, const or not.
template <class State>
void for_each_field(State& state, const auto& visit) {
  visit("/step", state.step);
  visit("/non_finite_steps", state.non_finite_steps);
  visit("/optimizer/completed_updates", state.optimizer.completed_updates);
  visit("/optimizer/loss_scale", state.optimizer.loss_scale);
  visit("/optimizer/clean_steps", state.optimizer.clean_steps);
  visit("/evaluation/last_step", state.evaluation.last_step);
  visit("/evaluation/best_score", state.evaluation.best_score);
  visit("/evaluation/without_improvement", state.evaluation.without_improvement);
  visit("/evaluation/last", state.report.last_evaluation);
  visit("/evaluation/best", state.report.best_evaluation);
  visit("/report/epoch", state.report.last.epoch);
  visit("/report/grad_norm", state.report.last.gradient_norm);
  visit("/report/learning_rate", state.report.last.learning_rate);
  visit("/report/loss_scale", state.report.last.loss_scale);
  visit("/report/step_tokens", state.report.last.tokens);
  visit("/report/step_seconds", state.report.last.seconds);
  visit("/report/skipped_steps", state.report.skipped_steps);
  visit("/report/tokens", state.report.tokens);
  visit("/report/train_seconds", state.report.seconds);
  visit("/report/unlogged_loss", state.report.unlogged_loss);
  visit("/report/unlogged_steps", state.report.unlogged_steps);
  visit("/fingerprints", state.fingerprints);
  visit("/options", state.options);
}

template <class T>
OrderedJson written(const T& value) {
  return value;
}

template <class T>
OrderedJson written(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

template <class T>
void read(const OrderedJson& json, T& value) {
  value = json.get<T>();
}

// A number that is not finite is stored as null.
void read(const OrderedJson& json, double& value) {
  value = json.is_null() ? std::numeric_limits<double>::quiet_NaN() : json.get<double>();
}

template <class T>
void read(const OrderedJson& json, std::optional<T>& value) {
  if (!json.is_null()) value = json.get<T>();
}

}  // namespace

std::string RunState::as_text() const {
  OrderedJson json;
  for_each_field(*this, [&](const char* pointer, const auto& value) {
    json[OrderedJson::json_pointer(pointer)] = written(value);
  });
  json["warnings"] = warnings;
  if (!report.unlogged_figures.empty()) json["report"]["unlogged_figures"] = report.unlogged_figures;
  return json_text(json, 2) + "\n";
}

RunState RunState::from_text(const std::string& text, const std::string& place) {
  RunState state;
  try {
    const OrderedJson json = parse_in_order(text);
    for_each_field(state, [&](const char* pointer, auto& value) {
      read(json.at(OrderedJson::json_pointer(pointer)), value);
    });
    // The first release stored no warnings.
    state.warnings = json.value("warnings", state.warnings);
    state.report.unlogged_figures = json.at("report").value("unlogged_figures", OrderedJson::object());
  } catch (const OrderedJson::exception& error) {
    reject("{} is not as ringtune writes it: {}. Resume from another checkpoint.", place, error.what());
  }
  state.report.last.step = state.step;
  return state;
}

}  // namespace ringtune
