#include "distributed/placement/placement.h"

#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <sstream>

#include "core/support/environment.h"
#include "core/support/log.h"
#include "distributed/collectives/together.h"
#include "distributed/placement/binding.h"
#include "distributed/placement/device_choice.h"
#include "kernels/devices/host_limits.h"

namespace ringtune {
namespace {

template <class T>
std::vector<T> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<T>(stream), std::istream_iterator<T>()};
}

std::vector<RankView> exchange_views(Communicator& ranks, const std::vector<Gpu>& gpus) {
  std::string addresses;
  for (const Gpu& gpu : gpus) addresses += gpu.address + " ";
  const auto hosts = ranks.all_gather(host_name());
  const auto nodes = ranks.all_gather(ranks.position().node);
  const auto all_gpus = ranks.all_gather(addresses);
  const auto all_cpus = ranks.all_gather(fmt::format("{}", fmt::join(allowed_cpus(), " ")));
  std::vector<RankView> views(ranks.size());
  for (size_t rank = 0; rank < views.size(); ++rank) {
    views[rank] = {hosts[rank], nodes[rank], words_of<std::string>(all_gpus[rank]),
                   words_of<int>(all_cpus[rank])};
  }
  return views;
}

// Open MPI gives each of one or two ranks a single core, which makes CPU training many times slower.
void warn_of_idle_cores(const Communicator& ranks, const std::vector<RankView>& views) {
  std::set<int> used;
  for (const RankView& view : views) {
    if (view.node == ranks.position().node) used.insert(view.cpus.begin(), view.cpus.end());
  }
  const size_t available = allowed_cpus(getppid()).size();
  if (environment("OMPI_COMM_WORLD_SIZE") && used.size() < available) {
    log::warn(fmt::format("mpirun has bound the ranks to {} of {} cores. Pass it --bind-to none to use all.",
                          used.size(), available));
  }
}

}  // namespace

Placement find_placement(Communicator& ranks, DeviceChoice choice) {
  GpuSurvey survey;
  bool on_gpu = false;
  together(ranks, [&] {
    if (choice != DeviceChoice::kCpu) survey = survey_gpus();
    on_gpu = uses_gpu(choice, survey);
    if (!on_gpu && survey.has_hardware)
      log::warn("CUDA_VISIBLE_DEVICES hides every GPU, so this runs on the CPU.");
  });
  require_same(ranks, "their device", on_gpu ? "a GPU" : "the CPU");

  const std::vector<RankView> views = exchange_views(ranks, survey.gpus);
  if (!on_gpu) warn_of_idle_cores(ranks, views);
  Placement placement{.threads = share_of_cores(views, ranks.rank(), core_quota())};
  const std::vector<int> asked = words_of<int>(environment("OMP_NUM_THREADS").value_or(""));
  if (!asked.empty() && asked.front() > 0) placement.threads = asked.front();

  together(ranks, [&] {
    if (!on_gpu) return;
    const int index = ranks_share_one_gpu() ? 0 : bind_gpus(views)[ranks.rank()];
    check_architecture(survey.gpus[index], survey);
    placement.gpu = index;
  });
  return placement;
}

bool ranks_share_one_gpu() { return environment("RINGTUNE_TEST_SHARE_GPU").has_value(); }

int usable_cores() { return share_of_cores(std::vector{RankView{.cpus = allowed_cpus()}}, 0, core_quota()); }

std::vector<int> allowed_cpus(int process) {
  std::array<cpu_set_t, 8> mask{};  // one set covers only 1024 cores
  if (sched_getaffinity(process, sizeof(mask), mask.data()) != 0) return {};
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < 8 * sizeof(mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data()) != 0) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

}  // namespace ringtune
