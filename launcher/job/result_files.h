#pragma once

#include <functional>

#include "core/support/folder_writer.h"
#include "launcher/job/job.h"

namespace ringtune {

// What train and merge both save.

// What eval and predict must know of how the job trains. It has no fingerprint yet.
TrainingRecord record_of(const Job& job);

// The record, the tokenizer and the generation settings.
void save_companions(FolderWriter& writer, const Job& job, const TrainingRecord& record);

// The model's weights and its config.json. It opens no file.
void save_as_plain_model(FolderWriter& writer, const Job& job, DType dtype,
                         std::span<const CarriedTensor> towers,
                         const std::function<Tensor(const Weight&)>& value_of);

}  // namespace ringtune
