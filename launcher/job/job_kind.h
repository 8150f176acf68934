#pragma once

namespace ringtune {

// What a command does with a job.
enum class JobKind { kTrain, kEvaluate, kPredict, kMerge };

}  // namespace ringtune
