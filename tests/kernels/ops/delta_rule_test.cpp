#include <algorithm>

#include "tests/kernels/harness/fixture.h"

namespace ringtune {
namespace {

using Row = std::span<double>;

double dot(Row left, Row right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += left[i] * right[i];
  return sum;
}

void add(Row sum, double factor, Row term) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

// The definition in float64, token by token and without chunks, and its backward pass.
struct Recurrence {
  DeltaHeads heads;
  Values qkv;
  Values beta;
  Values log_decay;
  Values grad_output;
  Values states;  // before each sequence, and once it has run, after it
  Values output = Values(grad_output.size());
  Values grad_qkv = Values(qkv.size());
  Values grad_beta = Values(beta.size());
  Values grad_log_decay = Values(beta.size());

  // What one token saw in one head.
  struct Step {
    int64_t token;
    Values query;
    Values key;
    Values decayed;
    Values surprise;
  };

  // Part 0 is the query, 1 the key and 2 the value.
  Row part(Values& all, int64_t token, int64_t head, int index) const {
    const int64_t size = index == 2 ? heads.value_size : heads.key_size;
    const int64_t own = index == 2 ? head : head / (heads.values / heads.keys);
    return Row(all).subspan(token * heads.fused_width() + index * heads.key_width() + own * size, size);
  }
  Row row(Values& all, int64_t index) const {
    return Row(all).subspan(index * heads.value_size, heads.value_size);
  }
  double factor(Row raw, int index) const {
    return 1 / std::sqrt((dot(raw, raw) + 1e-6) * static_cast<double>(index == 0 ? heads.key_size : 1));
  }
  Values normalised(int64_t token, int64_t head, int index) {
    Values result(heads.key_size);
    const Row raw = part(qkv, token, head, index);
    add(result, factor(raw, index), raw);
    return result;
  }
  void back_through_length(int64_t token, int64_t head, int index, Row gradient) {
    const Row raw = part(qkv, token, head, index);
    add(gradient, -dot(gradient, raw) / (dot(raw, raw) + 1e-6), raw);
    add(part(grad_qkv, token, head, index), factor(raw, index), gradient);
  }

  Step forward(int64_t token, int64_t head, Values& state) {
    const int64_t rate = token * heads.values + head;
    for (double& value : state) value *= std::exp(log_decay[rate]);
    const Row value = part(qkv, token, head, 2);
    Step step{
        token, normalised(token, head, 0), normalised(token, head, 1), state, {value.begin(), value.end()}};
    for (int64_t k = 0; k < heads.key_size; ++k) add(step.surprise, -step.key[k], row(state, k));
    for (int64_t k = 0; k < heads.key_size; ++k) {
      add(row(state, k), beta[rate] * step.key[k], step.surprise);
      add(row(output, rate), step.query[k], row(state, k));
    }
    return step;
  }

  void backward(Step& step, int64_t head, Values& grad_state) {
    const int64_t rate = step.token * heads.values + head;
    const Row given = row(grad_output, rate);
    Values grad_query(heads.key_size);
    Values grad_key(heads.key_size);
    Values grad_written(heads.value_size);
    for (int64_t k = 0; k < heads.key_size; ++k) {
      grad_query[k] = dot(row(step.decayed, k), given) + beta[rate] * step.key[k] * dot(step.surprise, given);
      add(row(grad_state, k), step.query[k], given);
      add(grad_written, step.key[k], row(grad_state, k));
    }
    grad_beta[rate] = dot(grad_written, step.surprise);
    add(part(grad_qkv, step.token, head, 2), beta[rate], grad_written);
    for (int64_t k = 0; k < heads.key_size; ++k) {
      grad_key[k] =
          beta[rate] * (dot(row(grad_state, k), step.surprise) - dot(row(step.decayed, k), grad_written));
      add(row(grad_state, k), -beta[rate] * step.key[k], grad_written);
    }
    grad_log_decay[rate] = dot(grad_state, step.decayed);
    for (double& value : grad_state) value *= std::exp(log_decay[rate]);
    back_through_length(step.token, head, 0, grad_query);
    back_through_length(step.token, head, 1, grad_key);
  }

  void run(int64_t sequence, int64_t first, int64_t length) {
    const int64_t size = heads.key_size * heads.value_size;
    for (int64_t head = 0; head < heads.values; ++head) {
      const Row own = Row(states).subspan((sequence * heads.values + head) * size, size);
      Values state(own.begin(), own.end());
      std::vector<Step> steps;
      steps.reserve(length);
      for (int64_t token = first; token < first + length; ++token)
        steps.push_back(forward(token, head, state));
      std::ranges::copy(state, own.begin());
      Values grad_state(size);
      for (; !steps.empty(); steps.pop_back()) backward(steps.back(), head, grad_state);
    }
  }
};

void expect_near(const char* name, DType dtype, const Array& found, const Values& expected) {
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  Ranges ranges;
  for (const double value : expected) ranges.push_back(around(value, 128 * kRoundoff * largest));
  expect_within(name, dtype, found.values(), ranges);
}

class DeltaRuleTest : public OpTest {
 protected:
  Recurrence random_case(const DeltaHeads& heads, int64_t tokens, int64_t sequences, bool has_states) const {
    Values beta = random_values(kFloat32, tokens * heads.values);
    for (double& value : beta) value = rounded(kFloat32, 1 / (1 + std::exp(value)));
    Values log_decay = random_values(kFloat32, tokens * heads.values, 0.03);
    for (double& value : log_decay) value = -std::abs(value);
    const int64_t floats = sequences * heads.state_floats();
    return {heads,
            random_values(dtype, tokens * heads.fused_width()),
            beta,
            log_decay,
            random_values(dtype, tokens * heads.value_width()),
            has_states ? random_values(kFloat32, floats) : Values(floats)};
  }

  void check(const DeltaHeads& heads, const std::vector<int64_t>& lengths, bool has_states) const {
    using enum DeltaRule::Stage;
    std::vector<DeltaChunk> chunks;
    std::vector<int64_t> first_chunks{0};
    int64_t tokens = 0;
    for (const int64_t length : lengths) {
      for (int64_t done = 0; done < length; done += DeltaRule::kChunk)
        chunks.push_back({tokens + done, std::min<int64_t>(DeltaRule::kChunk, length - done),
                          std::ssize(first_chunks) - 1});
      first_chunks.push_back(std::ssize(chunks));
      tokens += length;
    }
    Recurrence expected = random_case(heads, tokens, std::ssize(lengths), has_states);

    Operands operands;
    DeltaRule op{kPrepare,
                 dtype,
                 heads,
                 operands.input(chunks),
                 operands.input(first_chunks),
                 tokens,
                 std::ssize(lengths),
                 std::ssize(chunks),
                 operands.input(dtype, expected.qkv),
                 operands.input(kFloat32, expected.beta),
                 operands.input(kFloat32, expected.log_decay)};
    const auto floats = [&](int64_t count) { return operands.output(kFloat32, count); };
    const auto run_pass = [&](DeltaRule::Stage first, DeltaRule::Stage second) {
      op.stage = first;
      op.scratch = floats(tokens * op.scratch_floats());
      backend::run(op);
      op.stage = second;
      backend::run(op);
    };
    const Array output = operands.output(dtype, tokens * heads.value_width());
    const Array last_states = floats(std::ssize(expected.states));
    op.saved = floats(tokens * op.saved_floats());
    op.states = floats(op.boundaries() * heads.state_floats());
    op.output = output;
    op.first_states = has_states ? operands.input(kFloat32, expected.states) : Array();
    op.last_states = last_states;
    run_pass(kPrepare, kScan);

    for (int64_t sequence = 0; sequence < std::ssize(lengths); ++sequence)
      expected.run(sequence, chunks[first_chunks[sequence]].first_token, lengths[sequence]);
    expect_near("output", dtype, output, expected.output);
    expect_near("last_states", kFloat32, last_states, expected.states);
    if (has_states) return;

    const Array grad_qkv = operands.output(dtype, tokens * heads.fused_width());
    const Array grad_beta = floats(tokens * heads.values);
    const Array grad_log_decay = floats(tokens * heads.values);
    op.grad_output = operands.input(dtype, expected.grad_output);
    op.grad_qkv = grad_qkv;
    op.grad_beta = grad_beta;
    op.grad_log_decay = grad_log_decay;
    op.grad_states = floats(op.boundaries() * heads.state_floats());
    run_pass(kScanBackward, kGradients);
    expect_near("grad_qkv", dtype, grad_qkv, expected.grad_qkv);
    expect_near("grad_beta", kFloat32, grad_beta, expected.grad_beta);
    expect_near("grad_log_decay", kFloat32, grad_log_decay, expected.grad_log_decay);
  }
};
INSTANTIATE_TEST_SUITE_P(, DeltaRuleTest, testing::ValuesIn(every_dtype()), setting_name);

TEST_P(DeltaRuleTest, ChunksGiveWhatTheRecurrenceDoes) {
  check({1, 6, 2, 5}, {1, 133}, /*has_states=*/false);
}

TEST_P(DeltaRuleTest, HeadsWiderThanATileOrASlice) { check({2, 70, 2, 35}, {3}, /*has_states=*/false); }

TEST_P(DeltaRuleTest, GoesOnFromGivenStates) { check({1, 131, 1, 3}, {1, 2}, /*has_states=*/true); }

}  // namespace
}  // namespace ringtune
