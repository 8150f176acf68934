#pragma once

#include "core/hub/model_files.h"
#include "core/ranks/communicator.h"

// What a job may take from the Hub besides its model.
namespace ringtune {

struct ModelOptions;
struct Options;
class FrozenOptions;

// Collective. Pins the data sets of data_mixture, fetches each once for a node, and sets the files and their
// selections. `earlier` is the mixture of the run that is resumed, or empty.
void fetch_data_sets(Communicator& world, const std::string& earlier, bool needs_train_rows,
                     Options& options);

// Fetches a chat_template that is a name on the Hub, and sets fetched_template.
void fetch_chat_template(Options& options);

// The model itself, unless tokenizer_name_or_path names another.
ModelFiles tokenizer_source(const ModelFiles& model, const ModelOptions& options);

// Collective. Fills the cache with the chat template and the data sets.
void fetch_other_inputs(Communicator& world, const FrozenOptions& options);

}  // namespace ringtune
