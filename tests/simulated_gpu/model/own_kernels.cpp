#include "tests/simulated_gpu/model/own_kernels.h"

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/operands.h"
#include "tests/simulated_gpu/model/report.h"
#include "tests/simulated_gpu/model/settings.h"

namespace ringtune::simulated_gpu {
namespace {

// An op that reduces in two launches, of NAME_parts_kernel and NAME_total_kernel, is run at the second.
template <class Kind>
bool run_if_named(const std::string& name, const void* argument, Stream stream) {
  const auto is = [&](const char* ending) {
    return name.ends_with(fmt::format("::{}{}", Kind::kName, ending));
  };
  if (is("_parts_kernel")) {
    trace("kernel", fmt::format("{}_parts", Kind::kName), R"("bytes":0)");
    return true;
  }
  if (!is("_kernel") && !is("_total_kernel")) return false;

  Kind op = *static_cast<const Kind*>(argument);
  Operands operands(Kind::kName, stream);
  declare(op, operands);
  trace("kernel", Kind::kName,
        fmt::format(R"("bytes":{},"multiplies":{})", operands.moved_bytes(), float32_multiplies(op)));
  if (computes()) cuda::run(op, nullptr);
  if (std::is_same_v<Kind, L2Norm>) finish_step();
  return true;
}

template <class... Kinds>
bool run_any(const std::variant<Kinds...>& /*kinds*/, const std::string& name, const void* argument,
             Stream stream) {
  return (run_if_named<Kinds>(name, argument, stream) || ...);
}

}  // namespace

void run_own_kernel(const std::string& name, const void* argument, Stream stream) {
  // Arithmetic is skipped only from here on, so that the start-up checks pass.
  if (settings().is_dry) skip_arithmetic();
  const std::string bare = name.substr(0, name.find("_kernel")) + "_kernel";
  if (!run_any(Op{}, bare, argument, stream)) fault("{} is not named after an op of kernels/ops/ops.h", name);
}

}  // namespace ringtune::simulated_gpu
