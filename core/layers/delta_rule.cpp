#include "core/layers/delta_rule.h"

#include <algorithm>

namespace ringtune {
namespace {

using Stage = DeltaRule::Stage;

// DeltaRule's two tables, on the device.
struct Chunks {
  Chunks(Device& device, std::span<const int32_t> offsets) {
    std::vector<int64_t> fields;
    std::vector<int64_t> firsts{0};
    for (int64_t sequence = 0; sequence + 1 < std::ssize(offsets); ++sequence) {
      const int64_t end = offsets[sequence + 1];
      for (int64_t first = offsets[sequence]; first < end; first += DeltaRule::kChunk, ++count)
        fields.insert(fields.end(), {first, std::min<int64_t>(DeltaRule::kChunk, end - first), sequence});
      firsts.push_back(count);
    }
    chunks = device.upload<int64_t>(fields);
    first_chunks = device.upload<int64_t>(firsts);
  }

  int64_t count = 0;
  Tensor chunks;
  Tensor first_chunks;
};

void run_stages(Device& device, DeltaRule op, Stage second) {
  const Tensor scratch = device.empty({op.tokens, op.scratch_floats()}, at::kFloat);
  op.scratch = scratch.data_ptr<float>();
  device.run(op);
  op.stage = second;
  device.run(op);
}

Tensors go_back(Device& device, DeltaRule op, const Tensor& grad_output) {
  const Tensor grad_qkv = device.empty({op.tokens, op.heads.fused_width()}, grad_output.scalar_type());
  const Tensor grad_beta = device.empty({op.tokens, op.heads.values}, at::kFloat);
  const Tensor grad_log_decay = device.empty(grad_beta.sizes(), at::kFloat);
  const Tensor grad_states = device.empty({op.boundaries(), op.heads.state_floats()}, at::kFloat);
  op.stage = Stage::kScanBackward;
  op.grad_output = grad_output.const_data_ptr();
  op.grad_qkv = grad_qkv.data_ptr();
  op.grad_beta = grad_beta.data_ptr<float>();
  op.grad_log_decay = grad_log_decay.data_ptr<float>();
  op.grad_states = grad_states.data_ptr<float>();
  run_stages(device, op, Stage::kGradients);
  return {grad_qkv, grad_beta, grad_log_decay};
}

}  // namespace

DeltaRuleResult gated_delta_rule(Device& device, const DeltaRuleInputs& inputs,
                                 std::span<const int32_t> offsets, bool gives_states) {
  const Chunks chunks(device, offsets);
  const DeltaHeads& heads = inputs.heads;
  const Tensor qkv = detached(inputs.qkv).contiguous();
  const Tensor beta = detached(inputs.beta).contiguous();
  const Tensor log_decay = detached(inputs.log_decay).contiguous();
  DeltaRule op{.stage = Stage::kPrepare,
               .dtype = dtype_of(qkv),
               .heads = heads,
               .chunks = static_cast<const DeltaChunk*>(chunks.chunks.const_data_ptr()),
               .first_chunks = chunks.first_chunks.const_data_ptr<int64_t>(),
               .tokens = qkv.size(0),
               .sequences = std::ssize(offsets) - 1,
               .chunk_count = chunks.count,
               .qkv = qkv.const_data_ptr(),
               .beta = beta.const_data_ptr<float>(),
               .log_decay = log_decay.const_data_ptr<float>()};
  const Tensor saved = device.empty({op.tokens, op.saved_floats()}, at::kFloat);
  const Tensor states = device.empty({op.boundaries(), heads.state_floats()}, at::kFloat);
  const Tensor output = device.empty({op.tokens, heads.value_width()}, qkv.scalar_type());
  const Tensor last_states =
      gives_states ? device.empty({op.sequences, heads.values, heads.key_size * heads.value_size}, at::kFloat)
                   : Tensor();
  op.saved = saved.data_ptr<float>();
  op.states = states.data_ptr<float>();
  op.output = output.data_ptr();
  op.first_states = static_cast<const float*>(address_of(inputs.states));
  op.last_states = static_cast<float*>(address_of(last_states));
  run_stages(device, op, Stage::kScan);

  // The op points into the tensors that are `held`.
  const auto backward = [op, &device,
                         held = Tensors{chunks.chunks, chunks.first_chunks, qkv, beta, saved, states}](
                            const Tensors& gradients) { return go_back(device, op, gradients[0]); };
  return {with_backward({inputs.qkv, inputs.beta, inputs.log_decay}, {output}, /*has_parameters=*/false,
                        backward)[0],
          last_states};
}

int64_t delta_rule_bytes(const DeltaHeads& heads) {
  const DeltaRule op{.stage = Stage::kGradients, .heads = heads};
  // Only a whole chunk is followed by a state, and by its gradient.
  return 4 *
         (op.saved_floats() + op.scratch_floats() + divide_up(2 * heads.state_floats(), DeltaRule::kChunk));
}

}  // namespace ringtune
