#pragma once

#include <functional>
#include <memory>

#include "core/ranks/communicator.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ringtune {

// A hook that is told of this rank's failure before the other ranks are. Its result is dropped once they all
// know.
using FailureGuard = std::shared_ptr<const Error> (*)(const Error& cause);
void set_failure_guard(FailureGuard guard);

// Does `work` on every rank. If it fails on any, all throw the same SharedError, which names the rank and its
// host unless all failed alike. `work` must not communicate: another rank may have left it early.
void together(Communicator& ranks, const std::function<void()>& work);

// Like together(), for work that only rank 0 does.
void as_first_rank(Communicator& ranks, const std::function<void()>& work);

// Like together(), but each node's first rank goes before the others, which then find its downloads and
// caches.
void node_leaders_first(Communicator& ranks, const std::function<void()>& work);

// Rejects a job whose ranks have different `values`. They would fall out of step, and hang.
void require_same(Communicator& ranks, const std::string& what, const std::string& value);

// Runs collective checks that do not depend on each other, and reports their faults in one SharedError.
void check_all(std::initializer_list<std::function<void()>> checks);

// "rank 3 on node07"
std::string who_am_i(const Communicator& ranks);

}  // namespace ringtune
