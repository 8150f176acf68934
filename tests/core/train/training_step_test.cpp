// A training step and what it is made of: the optimiser, the tasks and the ranks.

#include "core/train/training_step.h"

#include <cmath>

#include "core/data/store/token_file.h"
#include "core/options/batch_options.h"
#include "core/options/data_options.h"
#include "core/options/model_options.h"
#include "core/options/preference_options.h"
#include "core/ranks/lone_rank.h"
#include "core/support/json.h"
#include "core/tasks/task_table.h"
#include "kernels/devices/cpu_device.h"
#include "tests/support/helpers.h"
#include "tests/support/tensors.h"
#include "tests/support/threaded_ranks.h"

namespace ringtune {
namespace {

using testing::ElementsAre;
using Outcome = Update::Outcome;

constexpr OptimizerOptions kOptions{.learning_rate = 0.1,
                                    .weight_decay = 0.2,
                                    .adam_beta1 = 0.8,
                                    .adam_beta2 = 0.9,
                                    .adam_epsilon = 1e-2,
                                    .max_grad_norm = 1.5};
constexpr int64_t kTotalSteps = 10;

// The optimiser on a matrix and a bias, beside AdamW's formula in doubles.
class OptimizerBesideFormula {
 public:
  OptimizerBesideFormula(DType dtype, const OptimizerOptions& options, bool offloaded = false)
      : compute_{device_, dtype, AttentionKernel::kBlocks},
        options_(options),
        parameters_(matrix_and_bias(compute_)),
        optimizer_(compute_, ranks_, parameters_, options, {options, kTotalSteps}, offloaded),
        exact_(parameters_.masters().to(at::kDouble)),
        first_(exact_.mul(0)),
        second_(exact_.mul(0)) {}

  Optimizer& optimizer() { return optimizer_; }

  // With random gradients of this size, for four targets. The formula skips what is not finite.
  Outcome step(double size, double loss = 2) {
    const Tensor scale = optimizer_.begin_step(4);
    const Tensor gradient = exact_.mul(0);
    for (const Parameter& parameter : parameters_.all()) {
      const Tensor mean = random_tensor(device_, parameter.shape, ++draws_).mul(size);
      parameter.gradient.add_(mean.mul(4).mul(scale));
      gradient.narrow(0, parameter.master.storage_offset(), mean.numel()).copy_(mean.flatten());
    }
    parameters_.loss_sum().add_(4 * loss);
    const Update update = optimizer_.finish_step();
    if (std::isfinite(size) && std::isfinite(loss)) {
      const auto norm = gradient.norm().item<double>();
      EXPECT_NEAR(update.gradient_norm, norm, 1e-6 * norm);
      EXPECT_EQ(update.loss, loss);
      EXPECT_DOUBLE_EQ(update.learning_rate, apply_formula(gradient, norm));
    }
    EXPECT_TRUE(is_close(parameters_.masters(), exact_, 1e-6));
    EXPECT_TRUE(parameters_.values().equal(parameters_.masters().to(scalar_type_of(compute_.dtype))));
    EXPECT_FALSE(parameters_.gradients_and_loss().any().item<bool>());
    return update.outcome;
  }

 private:
  static Parameters matrix_and_bias(const Compute& compute) {
    Parameters parameters;
    parameters.declare("bias", {4});
    parameters.declare("matrix", {3, 5});
    parameters.allocate(compute, /*with_gradients=*/true);
    for (const Parameter& parameter : parameters.all())
      parameter.master.copy_(random_tensor(compute.device, parameter.shape, 0));
    parameters.refresh_values();
    return parameters;
  }

  // Returns the learning rate, which falls linearly.
  double apply_formula(Tensor gradient, double norm) {
    const double rate = options_.learning_rate * (kTotalSteps - updates_) / kTotalSteps;
    updates_ += 1;
    if (options_.max_grad_norm > 0)
      gradient = gradient.mul(std::min(1.0, options_.max_grad_norm / (norm + 1e-6)));
    first_.lerp_(gradient, 1 - options_.adam_beta1);
    second_.lerp_(gradient.square(), 1 - options_.adam_beta2);
    const Tensor mean = first_.div(1 - std::pow(options_.adam_beta1, updates_));
    const Tensor root = second_.div(1 - std::pow(options_.adam_beta2, updates_)).sqrt();
    exact_.narrow(0, 0, 15).mul_(1 - rate * options_.weight_decay);
    exact_.sub_(mean.div(root.add(options_.adam_epsilon)), rate);
    return rate;
  }

  CpuDevice device_{1};
  Compute compute_;
  OptimizerOptions options_;
  Parameters parameters_;
  LoneRank<> ranks_;
  Optimizer optimizer_;
  Tensor exact_;
  Tensor first_;
  Tensor second_;
  double updates_ = 0;
  uint64_t draws_ = 0;
};

TEST(Optimizer, IsAdamWThatClipsLargeGradientsAndDecaysOnlyMatrices) {
  for (const double max_norm : {1.5, 0.0}) {
    for (const bool offloaded : {false, true}) {
      OptimizerOptions options = kOptions;
      options.max_grad_norm = max_norm;
      OptimizerBesideFormula pair(DType::kFloat32, options, offloaded);
      for (const double size : {0.1, 5.0, 0.01, 30.0}) EXPECT_EQ(pair.step(size), Outcome::kApplied);
    }
  }
}

TEST(Optimizer, ASkippedStepLeavesWeightsMomentsAndScheduleAlone) {
  OptimizerBesideFormula pair(DType::kBfloat16, kOptions);
  EXPECT_EQ(pair.step(1), Outcome::kApplied);
  EXPECT_EQ(pair.step(NAN), Outcome::kNotFinite);
  EXPECT_EQ(pair.step(1, /*loss=*/INFINITY), Outcome::kNotFinite);
  EXPECT_EQ(pair.step(1), Outcome::kApplied);
  EXPECT_EQ(pair.optimizer().completed_updates(), 2);
  EXPECT_EQ(pair.optimizer().loss_scale(), 1);
}

TEST(Optimizer, TheLossScaleHalvesOnOverflowAndDoublesAfter2000CleanSteps) {
  OptimizerBesideFormula pair(DType::kFloat16, kOptions);
  Optimizer& optimizer = pair.optimizer();
  EXPECT_EQ(pair.step(5), Outcome::kApplied);
  EXPECT_EQ(optimizer.loss_scale(), 65536);
  EXPECT_EQ(pair.step(INFINITY), Outcome::kLossScaleLowered);
  EXPECT_EQ(optimizer.progress().clean_steps, 0);
  // The scale cannot be the cause of such a loss.
  EXPECT_EQ(pair.step(INFINITY, /*loss=*/NAN), Outcome::kNotFinite);
  EXPECT_EQ(optimizer.loss_scale(), 32768);

  optimizer.restore({.completed_updates = 1, .loss_scale = 1, .clean_steps = 1998});
  for (const int scale : {1, 2, 2}) {
    EXPECT_EQ(pair.step(0.1), Outcome::kApplied);
    EXPECT_EQ(optimizer.loss_scale(), scale);
  }
  EXPECT_EQ(pair.step(INFINITY), Outcome::kLossScaleLowered);
  EXPECT_EQ(pair.step(INFINITY), Outcome::kNotFinite);
}

constexpr int64_t kVocabulary = 11;
constexpr int64_t kModelWidth = 6;

Model::Traits traits_of(ModelKind kind) {
  return {.kind = kind, .vocabulary = kVocabulary, .head_matrix = "score.weight"};
}

std::unique_ptr<Task> task_for(const TaskType& type, const Model::Traits& traits) {
  static const JsonFields config(Json::object(), "config.json");
  static const ModelOptions model_options;
  static const DataOptions data_options;
  static const PreferenceOptions preference_options;
  return type.create(
      {traits, config, nullptr, nullptr, model_options, data_options, preference_options, /*trains=*/true});
}

// The planner trusts size_of, and the step runs example_of.
void expect_sizes_agree(const Task& task, const Row& row) {
  const Example example = task.example_of(row);
  const RowSize size = task.size_of(row);
  EXPECT_EQ(size.first, std::ssize(example.sequences.front()));
  EXPECT_EQ(size.first + size.second, example.tokens());
  // All tokens are trained, and only the first of a decoder's text cannot be a target.
  EXPECT_THAT(size.targets - std::ssize(example.targets), testing::AnyOf(0, size.texts));
  for (const Example::Target& target : example.targets)
    EXPECT_LT(target.position, std::ssize(example.sequences.back()));
}

TEST(Tasks, TheSizeOfARowIsThatOfItsExample) {
  const std::vector<TokenId> ids{3, 1, 4, 1, 5, 9, 2};
  const std::vector<uint8_t> trained(ids.size(), 1);
  const auto sequence = [&](size_t length) {
    return Sequence{std::span(ids).first(length), std::span(trained).first(length)};
  };
  ASSERT_FALSE(task_types().empty());
  for (const TaskType* type : task_types()) {
    for (const ModelKind kind : {ModelKind::kDecoder, ModelKind::kEncoderDecoder, ModelKind::kEncoder}) {
      const auto task = task_for(*type, traits_of(type->only_for.value_or(kind)));
      for (const size_t length : {1, 4, 7}) {
        SCOPED_TRACE(testing::Message() << type->name << " with " << length << " tokens");
        Row row{.sequences = {sequence(length)}};
        if (type->rows.format == RowFormat::kSourceAndTarget || type->rows.format == RowFormat::kPairs)
          row.sequences.push_back(sequence(3));
        expect_sizes_agree(*task, row);
      }
    }
  }
}

void exchange_values(Communicator& ranks) {
  struct Pair {
    int8_t small;
    double large;
  };
  const int rank = ranks.rank();
  EXPECT_EQ(ranks.broadcast(Pair{1, 0.5 + rank}).large, 0.5);
  EXPECT_EQ(ranks.broadcast(std::string(rank == 0 ? "first" : "")), "first");
  EXPECT_EQ(ranks.broadcast(std::string(rank, 'x')), "");
  EXPECT_THAT(ranks.all_gather(int64_t{10} * rank), ElementsAre(0, 10, 20));
  EXPECT_THAT(ranks.all_gather(std::string(rank, 'x')), ElementsAre("", "x", "xx"));
  EXPECT_THAT(ranks.all_gather_joined<double>(std::vector<double>(2 - rank, rank)), ElementsAre(0, 0, 1));
  EXPECT_EQ(ranks.largest(rank % 2), 1);
  EXPECT_TRUE(ranks.is_true_on_all(true));
  EXPECT_FALSE(ranks.is_true_on_all(rank != 1));
}

TEST(Communicator, CarriesTypedValuesAndListsOfAnyLength) { ThreadedRank::run(3, exchange_values); }

// An embedding, one linear layer with dropout, and a head. All weights are trained.
class TinyModel final : public Model {
 public:
  TinyModel()
      : Model(traits_of(ModelKind::kDecoder)),
        embedding_{&layers().table("embed", kVocabulary, kModelWidth)},
        mix_(layers().linear("", {{"mix", kModelWidth}}, kModelWidth, /*has_bias=*/false)) {}

  void load(const Compute& compute, Parameters& parameters) {
    for (Weight& weight : layers().weights) weight.trained = &parameters.declare(weight.name, weight.shape);
    parameters.allocate(compute, /*with_gradients=*/true);
    for (Weight& weight : layers().weights)
      weight.value = weight.trained->value.copy_(
          random_tensor(compute.device, weight.shape, derive_key(0, weight.name)));
    for (Linear& linear : layers().linears)
      linear.weight = std::make_unique<PlainWeight>(linear.projections.front().matrix->value);
    for (LmHead& head : layers().lm_heads)
      head.slices.push_back(std::make_unique<PlainWeight>(head.matrix->value));
  }

  std::vector<BlockCost> block_costs() const override { return {{.width = kModelWidth, .mlp = mix_.cost()}}; }

  Tensor hidden_states(const Compute& compute, std::span<const PackedSequences> streams,
                       const ActivationCheckpointing& /*checkpointing*/) const override {
    const Pass pass{compute, streams.front()};
    return dropout_(pass, mix_(pass, embedding_(compute, pass.tokens.ids)));
  }

 protected:
  const LmHead& declare_lm_head() override { return layers().lm_head("lm_head", *embedding_.table); }
  SequenceHead declare_sequence_head(int64_t outputs) override {
    const Linear& head = layers().head_linear("score", outputs, kModelWidth, /*has_bias=*/false);
    return [&head](const Pass& pass, const Tensor& states) { return head(pass, states); };
  }

 private:
  Embedding embedding_;
  const Linear& mix_;
  DropoutSite dropout_{"mix", 0.2};
};

// Seven rows of 2 to 8 tokens.
TaskData make_rows(const Path& path) {
  TokenFileWriter writer(path);
  for (size_t length = 2; length <= 8; ++length) {
    std::vector<TokenId> ids(length);
    for (size_t at = 0; at < length; ++at)
      ids[at] = static_cast<TokenId>(derive_key(length, at) % kVocabulary);
    const std::vector<uint8_t> trained(length, 1);
    writer.add_row({.sequences = {{ids, trained}}, .value = static_cast<float>(length) / 4});
  }
  writer.finish({});
  const std::optional<TokenFile> file = TokenFile::open(path, kVocabulary);
  if (!file) fail("{} does not read back", path.string());
  return {file->dataset};
}

struct Trained {
  Tensor update;
  Tensor losses;
  Tensor gradient_norms;
};

// The second of its three steps has two rows, so a third rank is idle in it.
Trained train(Communicator& ranks, const TaskType& type, const TaskData& data, int64_t micro_batch_tokens,
              AllReduceDtype dtype = AllReduceDtype::kFloat32) {
  CpuDevice device(ranks.size());
  const Compute compute{device, DType::kFloat32, AttentionKernel::kBlocks};
  TinyModel model;
  const auto task = task_for(type, model.traits());
  task->add_head(model, nullptr, nullptr);
  Parameters parameters;
  model.load(compute, parameters);
  const Tensor start = parameters.masters().clone();

  const Workload workload{
      .longest_row = 8, .longest_sequence = 8, .mean_row = 5, .most_rows = 5, .most_tokens = 30};
  PlanKeeper plans({device, {.blocks = model.block_costs(), .workload = workload}},
                   {.micro_batch_tokens = micro_batch_tokens,
                    .planned_tokens = micro_batch_tokens,
                    .loss_chunk_rows = micro_batch_tokens / 2});
  Optimizer optimizer(compute, ranks, parameters, kOptions, {kOptions, kTotalSteps}, /*offloaded=*/false);
  const GradientAllReduce all_reduce(device, ranks, parameters, dtype);
  const BatchSampler batches({.global_batch_size = 5}, data.size());
  TrainingStep step(ranks, {batches, data, *task, model.block_costs(), ranks.size()},
                    {compute, model, *task, parameters, plans}, all_reduce, optimizer, /*seed=*/1,
                    /*non_finite_steps=*/0);
  std::vector<double> losses;
  std::vector<double> norms;
  for (const int64_t number : {1, 2, 3}) {
    const StepReport report = step.run(number);
    losses.push_back(report.loss);
    norms.push_back(report.gradient_norm);
  }
  return {parameters.masters().sub(start), device.upload<double>(losses), device.upload<double>(norms)};
}

void expect_same_on_three_ranks(std::string_view task, AllReduceDtype dtype, double tolerance) {
  SCOPED_TRACE(task);
  const TemporaryFolder folder;
  const TaskData data = make_rows(folder.path() / "tokens");
  LoneRank alone;
  const Trained expected = train(alone, *find_task(task), data, /*micro_batch_tokens=*/64);
  std::vector<Trained> found(3);
  ThreadedRank::run(3, [&](Communicator& ranks) {
    found[ranks.rank()] = train(ranks, *find_task(task), data, /*micro_batch_tokens=*/8, dtype);
  });
  for (const Trained& rank : found) {
    EXPECT_TRUE(rank.update.equal(found.front().update));
    EXPECT_TRUE(is_close(rank.update, expected.update, tolerance));
    EXPECT_TRUE(is_close(rank.losses, expected.losses, tolerance));
    EXPECT_TRUE(is_close(rank.gradient_norms, expected.gradient_norms, tolerance));
  }
}

TEST(TrainingStep, ThreeRanksGiveTheResultOfOne) {
  expect_same_on_three_ranks("causal_lm", AllReduceDtype::kFloat32, 1e-5);
  expect_same_on_three_ranks("regression", AllReduceDtype::kFloat32, 1e-5);
}

TEST(TrainingStep, GradientsMayTravelInBfloat16) {
  expect_same_on_three_ranks("causal_lm", AllReduceDtype::kBfloat16, 1e-2);
}

}  // namespace
}  // namespace ringtune
