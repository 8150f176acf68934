#pragma once

#include "launcher/job/memory_needs.h"

namespace ringtune {

// A change to the options with which a job would fit.
struct Remedy {
  std::string options;
  int64_t bytes;  // that it then needs at least
};

// What to tell the user of a job that no plan fits.
struct Shortage {
  Shortage(const Job& job, const DeviceSpec& device, const MemoryNeeds& needs, const MemoryLimits& limits);

  Plan leanest;
  std::vector<Remedy> remedies;
  std::string message;  // the table, and the remedies
};

// The fastest plan that fits. If there is none, it throws the shortage's message.
Plan require_plan(const Job& job, const DeviceSpec& device, const MemoryNeeds& needs,
                  const MemoryLimits& limits);

}  // namespace ringtune
