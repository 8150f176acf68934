#pragma once

#include "kernels/ops/adamw.h"
#include "tests/kernels/harness/operands.h"

// What the tests of AdamW and of its 8-bit form share: the settings of an update, and its formula in float64.
namespace ringtune {

struct Update {
  int step = 3;
  double norm = 0.5;
  double max_norm = 1;
  double loss_scale = 1;
  bool with_copy = true;
};

// Completes an op that has only its arrays, its dtype and its count.
AdamW with_settings(Operands& operands, const Update& update, AdamW op);

struct ExpectedUpdate {
  Ranges parameters;
  Ranges first_moments;
  Ranges second_moments;
};

ExpectedUpdate expected_update(const Update& update, const Values& parameters, const Values& gradients,
                               const Values& first_moments, const Values& second_moments);

}  // namespace ringtune
