#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/options/output_options.h"
#include "core/support/environment.h"
#include "core/support/json.h"
#include "core/support/log.h"
#include "core/support/units.h"
#include "distributed/collectives/nccl.h"
#include "distributed/collectives/together.h"
#include "distributed/collectives/world.h"
#include "launcher/commands/command.h"
#include "launcher/job/worker.h"

namespace ringtune {
namespace {

// About the gradients of a rank-16 adapter on a 1B model.
constexpr int64_t kMessageBytes = 64 * kMiB;

double all_reduce_bytes_per_second(const Worker& worker) {
  double best = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < 3; ++attempt)
    best = std::min(best, worker.check_all_reduce(kMessageBytes / sizeof(float)));
  return kMessageBytes / best;
}

void print_table(const OrderedJson& ranks) {
  constexpr std::string_view kRow = "{:<5} {:<20} {:<32} {:>7} {:>11}  {:<13} {}\n";
  fmt::print(kRow, "rank", "host", "device", "threads", "free", "product", "all-reduce");
  for (const OrderedJson& rank : ranks) {
    const OrderedJson& rate = rank["all_reduce_bytes_per_second"];
    fmt::print(kRow, rank["rank"].get<int>(), log::printable(rank["host"].get<std::string>()),
               rank["device"].get<std::string>(), rank["threads"].get<int>(),
               format_bytes(rank["free_memory_bytes"]), rank["dtype"].get<std::string>() + " ok",
               rate.is_null() ? "not needed" : fmt::format("ok, {:.2f} GB/s", rate.get<double>() / 1e9));
  }
}

}  // namespace

void doctor(const Invocation& invocation) {
  Communicator& world = invocation.world;
  Worker worker(world, invocation.options.device(), invocation.open_device);
  log::note(fmt::format("Checking {} over {}", count_of(world.size(), "rank"),
                        worker.spec().on_gpu ? "NCCL " + nccl_version() : mpi_version()));
  worker.connect();

  OrderedJson own{{"rank", world.rank()},
                  {"host", host_name()},
                  {"device", worker.device().traits().name},
                  {"threads", worker.threads()},
                  {"dtype", name_of(worker.compute().dtype)}};
  together(world, [&] { own["free_memory_bytes"] = worker.device().free_bytes(); });
  own["all_reduce_bytes_per_second"] =
      world.size() > 1 ? OrderedJson(all_reduce_bytes_per_second(worker)) : OrderedJson();

  OrderedJson ranks = OrderedJson::array();
  for (const std::string& text : world.all_gather(own.dump())) ranks.push_back(OrderedJson::parse(text));
  as_first_rank(world, [&] {
    if (invocation.options.output().json) {
      fmt::print("{}\n", OrderedJson{{"ranks", ranks}}.dump(2));
    } else {
      print_table(ranks);
    }
  });
}

}  // namespace ringtune
