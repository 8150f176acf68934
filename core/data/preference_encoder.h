#pragma once

#include "core/data/row_encoder.h"

namespace ringtune {

// Encodes a prompt with its answers. A pair gives one row with two sequences, or for a task that judges
// single answers two rows. `place` is the row's "file:line".
std::vector<EncodedRow> encode_preference(const RowEncoder& encoder, const TextRow& text,
                                          const std::string& place);

}  // namespace ringtune
