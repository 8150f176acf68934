#pragma once

#include "launcher/job/job.h"

namespace ringtune {

// Sets a job up for source_lang and target_lang, if its tokenizer has language codes, as mBART's and NLLB's
// do. Call it before the model is declared, since a code may be the token that the decoder starts from.
void choose_languages(Job& job);

}  // namespace ringtune
