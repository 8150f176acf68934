#pragma once

#include <string>
#include <string_view>

namespace ringtune {

// Whether a shell reads the word unchanged without quotes.
bool is_plain_word(std::string_view word);
// Quotes a word if need be, and always on one line: sbatch refuses a script with a CR LF, and reads some
// directives wherever they stand.
std::string for_bash(std::string_view word);

}  // namespace ringtune
