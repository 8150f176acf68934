#pragma once

#include <string_view>

#include "core/options/frozen_options.h"
#include "core/ranks/communicator.h"
#include "launcher/job/worker.h"

namespace ringtune {

struct Invocation {
  Communicator& world;
  FrozenOptions options;  // as the user gave them
  DeviceOpener open_device;
};

// How many ranks a command that is started bare runs on.
int64_t local_ranks_wanted(const DeviceOptions& options);

// Writes to standard output, and flushes it.
void print_result(std::string_view text);

void train(const Invocation& invocation);
void evaluate(const Invocation& invocation);
void predict(const Invocation& invocation);
void chat_with_model(const Invocation& invocation);
void merge(const Invocation& invocation);
void compare(const Invocation& invocation);
void plan(const Invocation& invocation);
void preview(const Invocation& invocation);
void download(const Invocation& invocation);
void upload(const Invocation& invocation);
void submit(const Invocation& invocation);
void doctor(const Invocation& invocation);

}  // namespace ringtune
