#pragma once

#include <exception>

#include "core/support/error.h"

namespace ringtune {

// Any exception as a message without a stack trace, and the status that it calls for.
Error explain(const std::exception_ptr& failure);

}  // namespace ringtune
