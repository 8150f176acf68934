#pragma once

#include <string>

#include "core/support/json.h"

// The options of preference tuning as a whole, which a result records so that eval takes the same loss.
namespace ringtune {

struct Options;

// Those that are not at their defaults, by name.
OrderedJson preference_settings(const Options& options);

// Sets those that the user has not. Rejects a value that the option does not take.
void fill_in_preference_settings(const JsonFields& recorded, Options& options);

}  // namespace ringtune
