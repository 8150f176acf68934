#pragma once

#include <string>
#include <vector>

namespace ringtune {

// What an option means for a resume, for the token cache and for the ranks of a job. Each row of the option
// table states one, and those checks are derived from it.
enum class OptionPolicy {
  // A resume is refused if it has changed.
  kDefinesRun,
  // It decides which tensors are trained. A resume compares those, since several spellings name the same
  // ones.
  kChoosesTensors,
  // It decides the rows and their tokens. It keys the token cache, and a resume compares the rows.
  kShapesData,
  // It says which evaluation is the best. A run that keeps its best or stops early cannot change it.
  kChoosesBest,
  // It changes the training, and may change on a resume, which says so.
  kTunable,
  // It leaves the trained weights as they are, and may change on a resume.
  kFree,

  // The ranks must agree on all of the above, and may differ on the next three.
  // It names the data's files. The rows in them are compared instead.
  kLocatesData,
  // It fixes a choice of the memory planner's.
  kFixesPlan,
  // Any other path or limit that belongs to one node.
  kPerRank,

  // It only sets other options, and has no value of its own.
  kAlias,
};

// The names of the options with this policy, in the table's order.
std::vector<std::string> options_with(OptionPolicy policy);

bool may_differ_between_ranks(const std::string& name);

}  // namespace ringtune
