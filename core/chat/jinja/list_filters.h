#pragma once

#include "core/chat/jinja/builtins.h"

// The filters that walk a list or a dict.
namespace ringtune::chat::filters {

Value join(const Call& call);
Value map(const Call& call);
// select, reject, selectattr and rejectattr
Value select(const Call& call, bool keeps, bool by_attribute);
Value sort(const Call& call);
Value dictsort(const Call& call);
Value unique(const Call& call);
Value reverse(const Call& call);

}  // namespace ringtune::chat::filters
