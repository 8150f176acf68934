#pragma once

#include <string>

#include "core/options/frozen_options.h"
#include "core/support/folder_writer.h"

namespace ringtune {

inline constexpr const char* kMetricsFile = "metrics.jsonl";
inline constexpr const char* kSummaryFile = "summary.json";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

inline constexpr const char* kGgufModelFile = "model.gguf";
inline constexpr const char* kGgufAdapterFile = "adapter.gguf";
inline constexpr const char* kOllamaFile = "Modelfile";

enum class Output { kAdapter, kModel, kGguf };

Output output_of(const FrozenOptions& options);

// An absolute path without links or a final slash, so that filename() gives the folder's name. The folder
// need not exist.
Path canonical_folder(const Path& folder);
// The folder as an absolute path, or the nearest of its parents that exists.
Path nearest_existing(const Path& folder);

// Whether a save of that kind might write a file of this name.
bool is_result_file(const std::string& name, Output output);
// Whether the folder holds the weights of an adapter or of a model.
bool holds_weights(const Path& folder);
// Whether the summary there is that of a run which is under way, or failed, or was stopped.
bool holds_unfinished_run(const Path& folder);
// Whether the summary there names a checkpoint, which was then whole.
bool has_had_checkpoint(const Path& folder);

// Rejects an output_dir that cannot be written, that another run has locked, or that cannot take such a
// result. Leaves nothing behind.
void check_output_folder(const FrozenOptions& options, Output output);
// Rejects a folder in which a user's file has a name that such a result needs, or with `logs` that of a run's
// log.
void check_no_users_files(const Path& folder, Output output, bool logs);
// Rejects an output_dir that holds a result, unless overwrite_output_dir is set.
void check_no_result(const FrozenOptions& options);

}  // namespace ringtune
