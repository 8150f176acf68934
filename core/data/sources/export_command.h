#pragma once

#include <string>

#include "core/data/sources/mixture.h"

namespace ringtune {

// How to turn a mixture into files: a shell command on a line of its own, then the flags that use its output.
// The data sets' evaluation splits are exported only `with_eval_splits`.
std::string export_advice(const DataMixture& mixture, bool with_eval_splits);

}  // namespace ringtune
