#include <c10/util/Exception.h>

#include <map>

#include "distributed/collectives/explain.h"
#include "kernels/devices/cpu_allocator.h"
#include "kernels/devices/host_limits.h"
#include "tests/support/helpers.h"

namespace ringtune {
namespace {

class MadeUpRoot : public TemporaryFolder {
 public:
  explicit MadeUpRoot(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((path() / name).parent_path());
      write(name, text);
    }
  }
};

TEST(HostLimits, FollowTheTightestUnifiedGroup) {
  const MadeUpRoot root({{"proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 800 kB\n"},
                         {"proc/self/cgroup", "0::/job/step\n"},
                         {"sys/fs/cgroup/job/memory.max", "500000\n"},
                         {"sys/fs/cgroup/job/memory.stat", "anon 100000\nfile 390000\n"},
                         {"sys/fs/cgroup/job/cpu.max", "250000 100000\n"},
                         {"sys/fs/cgroup/job/step/memory.max", "max\n"},
                         {"sys/fs/cgroup/job/step/cpu.max", "max 100000\n"}});
  EXPECT_EQ(free_host_bytes(root.path()), 400000);
  EXPECT_EQ(core_quota(root.path()), 2.5);
}

TEST(HostLimits, ReadVersionOneGroupsAndDoWithoutAny) {
  const MadeUpRoot old({{"proc/meminfo", "MemAvailable: 800 kB\n"},
                        {"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "300000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(free_host_bytes(old.path()), 300000);
  EXPECT_EQ(core_quota(old.path()), 4);

  const MadeUpRoot bare({{"proc/meminfo", "MemAvailable: 800 kB\n"}, {"proc/self/cgroup", ""}});
  EXPECT_EQ(free_host_bytes(bare.path()), 800 * 1024);
  EXPECT_EQ(core_quota(bare.path()), std::nullopt);
}

TEST(CpuAllocator, CountsAlignsAndRefusesPastItsLimit) {
  CpuAllocator& allocator = CpuAllocator::installed();
  allocator.set_limit(1000);
  c10::DataPtr first = allocator.allocate(601);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.get()) % 64, 0);
  try {
    allocator.allocate(400);
    ADD_FAILURE() << "the limit was passed";
  } catch (const c10::OutOfMemoryError&) {
    const Error error = explain(std::current_exception());
    EXPECT_EQ(error.status(), ExitStatus::kDoesNotFit);
    EXPECT_THAT(error.what(),
                testing::StartsWith("out of memory. Tried to allocate 400 bytes with 601 in use."));
  }
  first.clear();
  allocator.raw_deallocate(allocator.raw_allocate(999));
  EXPECT_EQ(allocator.peak_bytes(), 999);
  allocator.set_limit(INT64_MAX);
}

}  // namespace
}  // namespace ringtune
