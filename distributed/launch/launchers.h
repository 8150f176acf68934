#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace ringtune {

// What started this process, according to its environment.
struct Launcher {
  std::string name;
  std::optional<int> ranks;  // how many it says it started
  bool has_mpi;
  int rank = 0;  // of this process, as far as it says
};

using Environment = std::function<std::optional<std::string>(const char*)>;

using CommandLines = std::function<std::vector<std::string>(int process)>;

// A process's arguments. Empty if they cannot be read.
std::vector<std::string> command_line_of(int process);

// Returns nothing for a lone process, which includes one typed into a shell that Slurm has opened.
std::optional<Launcher> detect_launcher(const Environment& variable,
                                        const CommandLines& command_line = command_line_of);

// Unsets what describes the Slurm step that this process runs in, which a new mpirun or job would take for
// its own.
void forget_slurm_step();

// Rejects a start that would train several separate copies.
void check_launcher(const Launcher& launcher, int world_size);

}  // namespace ringtune
