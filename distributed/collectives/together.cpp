#include "distributed/collectives/together.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/support/environment.h"
#include "distributed/collectives/explain.h"

namespace ringtune {
namespace {

FailureGuard failure_guard = nullptr;

// A rank's outcome travels as a byte of status and its message; success is empty.
void share_outcome(Communicator& ranks, bool takes_part, const std::function<void()>& work) {
  std::string outcome;
  // The other ranks' work may take hours yet, so the watchdog ends the job if the gather is long in coming.
  std::shared_ptr<const Error> unshared;
  try {
    if (takes_part) work();
  } catch (...) {
    const Error error = explain(std::current_exception());
    outcome = fmt::format("{}{}", static_cast<char>(error.status()), error.what());
    if (failure_guard != nullptr) unshared = failure_guard(error);
  }
  const std::vector<std::string> outcomes = ranks.all_gather(outcome);
  unshared.reset();
  const auto failed = std::ranges::find_if_not(outcomes, &std::string::empty);
  if (failed == outcomes.end()) return;

  const std::vector<std::string> names = ranks.all_gather(takes_part ? who_am_i(ranks) : "");
  const bool all_alike =
      std::ranges::count(outcomes, *failed) + std::ranges::count(names, "") == ranks.size();
  const std::string who = all_alike ? "" : names[failed - outcomes.begin()] + ": ";
  throw SharedError(static_cast<ExitStatus>(static_cast<unsigned char>(failed->front())),
                    who + failed->substr(1));
}

}  // namespace

void set_failure_guard(FailureGuard guard) { failure_guard = guard; }

void together(Communicator& ranks, const std::function<void()>& work) { share_outcome(ranks, true, work); }

void as_first_rank(Communicator& ranks, const std::function<void()>& work) {
  share_outcome(ranks, ranks.rank() == 0, work);
}

void node_leaders_first(Communicator& ranks, const std::function<void()>& work) {
  const bool leads = ranks.position().local_rank == 0;
  share_outcome(ranks, leads, work);
  // An error here is one that the leaders did not have.
  together(ranks, [&] {
    if (!leads) work();
  });
}

void require_same(Communicator& ranks, const std::string& what, const std::string& value) {
  const std::vector<std::string> values = ranks.all_gather(value);
  const auto odd =
      std::ranges::find_if(values, [&](const std::string& other) { return other != values.front(); });
  if (odd == values.end()) return;
  const std::vector<std::string> names = ranks.all_gather(who_am_i(ranks));
  throw SharedError(ExitStatus::kBadInput,
                    fmt::format("the ranks differ in {}: {} has {}, and {} has {}. Give all the same files, "
                                "options and kind of device.",
                                what, names.front(), values.front(), names[odd - values.begin()], *odd));
}

std::string who_am_i(const Communicator& ranks) {
  return fmt::format("rank {} on {}", ranks.rank(), host_name());
}

void check_all(std::initializer_list<std::function<void()>> checks) {
  std::string faults;
  for (const auto& check : checks) {
    try {
      check();
    } catch (const SharedError& error) {
      faults += (faults.empty() ? "" : "\nAlso, ") + std::string(error.what());
      if (error.status() != ExitStatus::kBadInput) throw SharedError(error.status(), faults);
    }
  }
  if (!faults.empty()) throw SharedError(ExitStatus::kBadInput, faults);
}

}  // namespace ringtune
