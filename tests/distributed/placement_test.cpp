#include <map>

#include "distributed/launch/launchers.h"
#include "distributed/placement/binding.h"
#include "distributed/placement/device_choice.h"
#include "tests/support/helpers.h"

namespace ringtune {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// A letter stands for a card's bus address; each string is what CUDA lists to one rank.
std::vector<RankView> views_of(const std::vector<std::vector<std::string>>& nodes) {
  std::vector<RankView> views;
  for (int node = 0; node < std::ssize(nodes); ++node) {
    for (const std::string& cards : nodes[node]) {
      RankView& view = views.emplace_back(RankView{fmt::format("node{}", node), node});
      for (const char card : cards) view.gpus.emplace_back(1, card);
    }
  }
  return views;
}

TEST(Binding, GivesEachRankItsOwnCard) {
  struct Case {
    const char* launch;
    std::vector<std::vector<std::string>> nodes;
    std::string cards;
  };
  const std::vector<Case> cases{
      {"a lone process", {{"abcd"}}, "a"},
      {"mpirun, CUDA_VISIBLE_DEVICES unset", {{"abcd", "abcd", "abcd", "abcd"}}, "abcd"},
      {"mpirun, fewer ranks than GPUs", {{"abcd", "abcd"}}, "ab"},
      {"mpirun, CUDA_VISIBLE_DEVICES=2,3", {{"cd", "cd"}}, "cd"},
      {"mpirun, CUDA_VISIBLE_DEVICES=3,0", {{"da", "da"}}, "da"},
      {"mpirun, CUDA_VISIBLE_DEVICES=GPU-<uuid of d>,GPU-<uuid of b>", {{"db", "db"}}, "db"},
      {"mpirun, CUDA_VISIBLE_DEVICES=0,2,-1,1 ends at the -1", {{"ac", "ac"}}, "ac"},
      {"a wrapper sets CUDA_VISIBLE_DEVICES=$LOCAL_RANK", {{"a", "b", "c"}}, "abc"},
      {"CUDA_VISIBLE_DEVICES=MIG-<uuid>, a slice of a different card each", {{"a", "b"}}, "ab"},
      {"mpirun inside Slurm, or srun --gres, on two nodes", {{"bc", "bc"}, {"ad", "ad"}}, "bcad"},
      {"srun --gpus-per-task=1, each card renumbered to 0", {{"a", "b"}, {"a", "b"}}, "abab"},
      {"srun --gpus-per-task=2", {{"ab", "cd"}}, "ac"},
      {"srun --gpu-bind=closest, two sockets", {{"ab", "ab", "cd", "cd"}}, "abcd"},
      {"Spark workers of different sizes", {{"abcd", "abcd", "abcd", "abcd"}, {"a"}}, "abcda"},
  };
  for (const Case& test : cases) {
    const std::vector<RankView> views = views_of(test.nodes);
    std::string cards;
    for (size_t rank = 0; const int index : bind_gpus(views)) cards += views[rank++].gpus.at(index);
    EXPECT_EQ(cards, test.cards) << test.launch;
  }
}

TEST(Binding, FollowsNodesWhenRanksAlternateBetweenThem) {
  std::vector<RankView> views = views_of({{"ab", "ab"}, {"ab", "ab"}});
  std::swap(views[1], views[2]);
  EXPECT_EQ(bind_gpus(views), (std::vector{0, 0, 1, 1}));
}

TEST(Binding, NeverWrapsAroundOrShares) {
  const auto message = [](const std::vector<std::vector<std::string>>& nodes) {
    return rejection([&] { bind_gpus(views_of(nodes)); });
  };
  EXPECT_THAT(message({{"ab", "ab"}, {"ab", "ab", "ab"}}),
              AllOf(HasSubstr("node1 has 2 visible GPUs for 3 ranks"), HasSubstr("at most 2 ranks")));
  EXPECT_THAT(message({{"a", "a"}}), HasSubstr("1 visible GPU for 2 ranks"));
  EXPECT_THAT(message({{"ab", "a"}}), HasSubstr("ranks 0 and 1 would share the GPU at a on node0"));
  EXPECT_THAT(message({{"aa", "aa"}}), HasSubstr("MIG"));
}

TEST(Threads, DivideEachCoreAmongTheRanksThatMayUseIt) {
  const auto threads = [](const std::vector<std::vector<int>>& masks, std::optional<double> quota = {}) {
    std::vector<RankView> views{{.node = 9, .cpus = {0, 1, 2, 3, 4, 5}}};  // on another node
    for (const auto& mask : masks) views.push_back({.cpus = mask});
    std::vector<int> counts(masks.size());
    for (size_t rank = 0; rank < masks.size(); ++rank) counts[rank] = share_of_cores(views, rank + 1, quota);
    return counts;
  };
  const std::vector all{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(threads({all}), (std::vector{6}));
  EXPECT_EQ(threads({all, all, all}), (std::vector{2, 2, 2}));
  EXPECT_EQ(threads({{0}, {1}}), (std::vector{1, 1}));
  EXPECT_EQ(threads({{0, 1, 2, 3}, {0, 1, 2, 3}, {4, 5, 6, 7}}), (std::vector{2, 2, 4}));
  EXPECT_EQ(threads({{0}, {0}, {0}}), (std::vector{1, 1, 1}));
  EXPECT_EQ(threads({all, all}, 4.5), (std::vector{2, 2}));
}

using Variables = std::map<std::string, std::string>;

// `task` is the command that Slurm has started.
std::string launcher_in(const Variables& variables, const std::vector<std::string>& task = {}) {
  const auto launcher = detect_launcher(
      [&](const char* name) {
        return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
      },
      [&](int /*process*/) { return task; });
  return launcher ? fmt::format("{} {} {}", launcher->name, launcher->ranks.value_or(0), launcher->has_mpi)
                  : "lone";
}

TEST(Launchers, AreToldApartByTheirVariables) {
  EXPECT_EQ(launcher_in({}), "lone");
  EXPECT_EQ(launcher_in({{"SLURM_NTASKS", "8"}, {"WORLD_SIZE", "8"}}), "lone");
  EXPECT_EQ(launcher_in({{"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_STEP_ID", "0"}}), "lone");
  EXPECT_EQ(launcher_in({{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_STEP_ID", "4294967290"}}), "lone");
  EXPECT_EQ(launcher_in({{"OMPI_COMM_WORLD_SIZE", "8"}, {"PMIX_RANK", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}}),
            "mpirun 8 true");
  EXPECT_EQ(launcher_in({{"PMIX_RANK", "3"}, {"SLURM_STEP_NUM_TASKS", "4"}}), "srun 4 true");
  EXPECT_EQ(launcher_in({{"PMI_SIZE", "4"}}), "the PMI launcher 4 true");
  EXPECT_EQ(launcher_in({{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_STEP_ID", "0"}}), "srun 4 false");
  EXPECT_EQ(launcher_in({{"TORCHELASTIC_RUN_ID", "none"}, {"WORLD_SIZE", "2"}}), "torchrun 2 false");
  EXPECT_THAT(rejection([] { check_launcher({"srun", 4, true}, 1); }), HasSubstr("separate copies"));
}

Variables step_with_terminal(const std::string& tasks, Variables more) {
  more.insert({{"SLURM_STEP_NUM_TASKS", tasks},
               {"SLURM_STEP_ID", "0"},
               {"SLURM_TASK_PID", "9"},
               {"SLURM_PTY_PORT", "4000"}});
  return more;
}

TEST(Launchers, AShellOrASingleTaskOfSlurmIsNone) {
  const Variables pmix{{"PMIX_RANK", "0"}, {"PMIX_NAMESPACE", "slurm.pmix.7.0"}};
  Variables pmi{{"PMI_SIZE", "4"}, {"PMI_JOBID", "7.0"}};
  for (const Variables& plugin : {Variables{}, pmix, pmi}) {
    const Variables step = step_with_terminal("4", plugin);
    EXPECT_EQ(launcher_in(step, {"/bin/bash", "-l"}), "lone");
    EXPECT_THAT(launcher_in(step, {"/bin/bash", "wrapper.sh"}), HasSubstr(" 4 "));
    EXPECT_THAT(launcher_in(step, {"ringtune", "train"}), HasSubstr(" 4 "));
  }
  EXPECT_EQ(launcher_in(step_with_terminal("1", pmix), {"jupyter", "lab"}), "lone");
  // MPICH's mpiexec, typed into the shell.
  pmi["MPI_LOCALNRANKS"] = "4";
  EXPECT_EQ(launcher_in(step_with_terminal("4", pmi), {"bash"}), "the PMI launcher 4 true");
}

GpuSurvey gpu_machine() {
  return {.has_hardware = true,
          .driver_cuda_version = 13000,
          .gpus = {{"NVIDIA H100", "0000:01:00", 90}},
          .built_cuda_version = 13000,
          .built_architectures = {75, 80, 90}};
}

TEST(DeviceChoice, TakesTheCpuOnlyWhenAskedOrWithoutAGpu) {
  GpuSurvey survey = gpu_machine();
  EXPECT_TRUE(uses_gpu(DeviceChoice::kAuto, survey));
  EXPECT_FALSE(uses_gpu(DeviceChoice::kCpu, survey));
  EXPECT_FALSE(uses_gpu(DeviceChoice::kAuto, {}));
  EXPECT_THAT(rejection([] { uses_gpu(DeviceChoice::kCuda, {}); }), HasSubstr("no NVIDIA GPU was found"));
  survey.gpus.clear();
  survey.visible_devices = "";
  EXPECT_FALSE(uses_gpu(DeviceChoice::kAuto, survey));
  EXPECT_THAT(rejection([&] { uses_gpu(DeviceChoice::kCuda, survey); }), HasSubstr("hides every GPU"));
}

TEST(DeviceChoice, SaysInOneLineWhyAGpuCannotBeUsed) {
  const auto message = [](void (*spoil)(GpuSurvey&)) {
    GpuSurvey survey = gpu_machine();
    survey.gpus.clear();
    spoil(survey);
    std::string text = rejection([&] { uses_gpu(DeviceChoice::kAuto, survey); });
    EXPECT_THAT(text, AllOf(HasSubstr("--device cpu"), testing::Not(HasSubstr("\n"))));
    return text;
  };
  EXPECT_THAT(message([](GpuSurvey& s) { s.driver_cuda_version = 12040; }),
              AllOf(HasSubstr("supports CUDA 12.4"), HasSubstr("needs CUDA 13"), HasSubstr("driver 580")));
  EXPECT_THAT(message([](GpuSurvey& s) { s.driver_cuda_version = 0; }), HasSubstr("no driver"));
  EXPECT_THAT(message([](GpuSurvey& s) { s.cpu_only_because = "torch 2.11.0+cpu is a CPU-only build"; }),
              AllOf(HasSubstr("2.11.0+cpu"), HasSubstr("CUDA torch")));
  EXPECT_THAT(message([](GpuSurvey& s) { s.visible_devices = "7"; }), HasSubstr("CUDA_VISIBLE_DEVICES=7"));
}

TEST(DeviceChoice, KnowsWhichCardsTheBuildHasCodeFor) {
  GpuSurvey survey = gpu_machine();
  for (const int capability : {75, 80, 86, 89, 90, 120})
    EXPECT_NO_THROW(check_architecture({"card", "", capability}, survey));
  EXPECT_THAT(rejection([&] { check_architecture({"V100", "", 70}, survey); }), HasSubstr("CUDA 12 torch"));
  EXPECT_THAT(rejection([&] { check_architecture({"P100", "", 60}, survey); }), HasSubstr("sm_70 or newer"));
  survey.built_architectures = {75, 90};
  EXPECT_THAT(
      rejection([&] { check_architecture({"A100", "", 80}, survey); }),
      AllOf(HasSubstr("the A100 is sm_80"), HasSubstr("sm_75, sm_90 only"), HasSubstr("PRESET=release")));
}

TEST(DeviceChoice, KnowsWhichDriversCompileTheBuildsPtx) {
  GpuSurvey survey = gpu_machine();
  survey.built_architectures = {80};
  survey.driver_cuda_version = 13000;
  survey.compiler_cuda_version = 13010;
  EXPECT_NO_THROW(check_architecture({"L4", "", 89}, survey));
  EXPECT_THAT(rejection([&] { check_architecture({"H100", "", 90}, survey); }),
              AllOf(HasSubstr("PTX from nvcc 13.1"), HasSubstr("up to CUDA 13.0"), HasSubstr("Run make")));
  survey.driver_cuda_version = 13010;
  EXPECT_NO_THROW(check_architecture({"H100", "", 90}, survey));
}

}  // namespace
}  // namespace ringtune
