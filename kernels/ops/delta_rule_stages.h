#pragma once

#include <cmath>

#include "kernels/ops/delta_rule.h"

#ifdef __CUDACC__
#define RINGTUNE_STAGE __device__ __forceinline__
#else
#define RINGTUNE_STAGE inline
#endif

// The stages of DeltaRule, written once for both devices. A Team does one task: on a GPU it is a block of
// threads, and on the CPU one thread. Each of its first three functions ends when the whole team is done.
//   multiply(result, left, right, adds)    result = left * right, or +=
//   each(tile, body)                       calls body(row, column)
//   sum_rows(tile, term, take)             calls take(row, the sum of term(row, column))
//   exp(x), read(array, index), write(array, index, value)    The arrays have the op's dtype.
//
// Within a chunk that starts from the state S, with * for the product of elements:
//   written = inverse(1 + the part of beta * decay * K K' below the diagonal) (beta * (V - from_start * K S))
//   output  = from_start * Q S + (decay * Q K') written
//   next S  = from_start[last] * S + K' (decay[last] * written)
namespace ringtune::delta {

// A view of float32 values. It is absent if `data` is null.
struct Tile {
  float* data;
  int rows;
  int columns;
  int row_stride;
  int column_stride = 1;

  RINGTUNE_STAGE float& operator()(int row, int column = 0) const {
    // Only a state can be absent, and each use of one checks that.
    // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn)
    return data[row * row_stride + column * column_stride];
  }
  RINGTUNE_STAGE bool exists() const { return data != nullptr; }
  RINGTUNE_STAGE Tile transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  RINGTUNE_STAGE Tile first_column() const { return {data, rows, 1, row_stride}; }
  RINGTUNE_STAGE Tile slice(int first) const {
    const int width = columns - first < DeltaRule::kSlice ? columns - first : DeltaRule::kSlice;
    return {exists() ? data + first : nullptr, rows, width, row_stride};
  }
};

// Cuts matrices with a row for each token from one head's part of a workspace.
struct Cutter {
  float* next;
  int tokens;

  RINGTUNE_STAGE Tile take(int64_t columns) {
    const Tile tile{next, tokens, static_cast<int>(columns), static_cast<int>(columns)};
    next += tokens * columns;
    return tile;
  }
  RINGTUNE_STAGE Tile square() { return take(tokens); }
};

struct KeyHead {
  Tile query;  // both at their final length
  Tile key;
  Tile factors;   // by which the query and the key were multiplied
  Tile overlaps;  // K K'
};

struct ValueHead {
  Tile from_start;  // the decay since the chunk's start
  Tile decay;       // from the column's token to the row's, and 0 above the diagonal
  Tile inverse;
  Tile attention;  // decay * Q K'
  Tile written;

  RINGTUNE_STAGE float to_end(int token) const { return decay(decay.rows - 1, token); }
  RINGTUNE_STAGE float over_chunk() const { return from_start(decay.rows - 1); }
};

// What the backward scan leaves for the last stage.
struct ScanGradients {
  Tile output;
  Tile surprise;  // of what `inverse` multiplies
};

// Where one chunk's operands lie.
class Chunk {
 public:
  RINGTUNE_STAGE Chunk(const DeltaRule& op, int64_t index)
      : op_(op),
        index_(index),
        first_token_(op.chunks[index].first_token),
        sequence_(op.chunks[index].sequence),
        tokens_(static_cast<int>(op.chunks[index].tokens)) {}

  RINGTUNE_STAGE KeyHead key_head(int64_t head) const {
    Cutter cut = cutter(op_.saved, op_.saved_floats(), head * op_.saved_by_key_head());
    return {cut.take(op_.heads.key_size), cut.take(op_.heads.key_size), cut.take(2), cut.square()};
  }
  RINGTUNE_STAGE ValueHead value_head(int64_t head) const {
    Cutter cut = cutter(op_.saved, op_.saved_floats(),
                        op_.heads.keys * op_.saved_by_key_head() + head * op_.saved_by_value_head());
    return {cut.take(1), cut.square(), cut.square(), cut.square(), cut.take(op_.heads.value_size)};
  }
  RINGTUNE_STAGE Cutter key_scratch(int64_t head) const {
    return cutter(op_.scratch, op_.scratch_floats(), head * op_.scratch_by_key_head());
  }
  // The `index`th matrix as wide as a value head.
  RINGTUNE_STAGE Tile value_scratch(int64_t head, int index) const {
    const int64_t before = op_.heads.keys * op_.scratch_by_key_head() + head * op_.scratch_by_value_head();
    return cutter(op_.scratch, op_.scratch_floats(), before + index * op_.heads.value_size)
        .take(op_.heads.value_size);
  }
  RINGTUNE_STAGE ScanGradients scan_gradients(int64_t head) const {
    return {value_scratch(head, 1), value_scratch(head, 2)};
  }

  // At its sequence's start or end, a chunk's state is among the `outer` ones.
  RINGTUNE_STAGE Tile state_before(float* inner, const float* outer, int64_t head) const {
    const bool is_first = index_ == op_.first_chunks[sequence_];
    return is_first ? state(outer, sequence_, head) : state(inner, index_ - sequence_ - 1, head);
  }
  RINGTUNE_STAGE Tile state_after(float* inner, const float* outer, int64_t head) const {
    const bool is_last = index_ + 1 == op_.first_chunks[sequence_ + 1];
    return is_last ? state(outer, sequence_, head) : state(inner, index_ - sequence_, head);
  }

  // Indices into the op's arrays.
  RINGTUNE_STAGE int64_t rate_at(int token, int64_t head) const {
    return (first_token_ + token) * op_.heads.values + head;
  }
  RINGTUNE_STAGE int64_t output_at(int token, int64_t head) const {
    return rate_at(token, head) * op_.heads.value_size;
  }
  RINGTUNE_STAGE int64_t query_or_key_at(int token, int64_t head, int is_key) const {
    return (first_token_ + token) * op_.heads.fused_width() +
           (is_key * op_.heads.keys + head) * op_.heads.key_size;
  }
  RINGTUNE_STAGE int64_t value_at(int token, int64_t head) const {
    return query_or_key_at(token, 0, 2) + head * op_.heads.value_size;
  }
  RINGTUNE_STAGE float beta(int token, int64_t head) const { return op_.beta[rate_at(token, head)]; }

 private:
  RINGTUNE_STAGE Cutter cutter(float* workspace, int64_t floats, int64_t floats_before) const {
    return {workspace + first_token_ * floats + tokens_ * floats_before, tokens_};
  }
  RINGTUNE_STAGE Tile state(const float* all, int64_t index, int64_t head) const {
    const auto rows = static_cast<int>(op_.heads.key_size);
    const auto columns = static_cast<int>(op_.heads.value_size);
    const int64_t start = (index * op_.heads.values + head) * rows * columns;
    return {all == nullptr ? nullptr : const_cast<float*>(all) + start, rows, columns, columns};
  }

  const DeltaRule& op_;
  int64_t index_;
  int64_t first_token_;
  int64_t sequence_;
  int tokens_;
};

RINGTUNE_STAGE float squared_length(const DeltaRule& op, int is_key) {
  return is_key == 1 ? 1 : 1 / static_cast<float>(op.heads.key_size);
}

template <class Team>
RINGTUNE_STAGE void normalise(const Team& team, const DeltaRule& op, const Chunk& chunk, int64_t head,
                              int is_key) {
  const KeyHead keys = chunk.key_head(head);
  const Tile own = is_key == 1 ? keys.key : keys.query;
  team.each(own,
            [=](int i, int j) { own(i, j) = team.read(op.qkv, chunk.query_or_key_at(i, head, is_key) + j); });
  team.sum_rows(
      own, [=](int i, int j) { return own(i, j) * own(i, j); },
      [=](int i, float sum) { keys.factors(i, is_key) = sqrtf(squared_length(op, is_key) / (sum + 1e-6F)); });
  team.each(own, [=](int i, int j) { own(i, j) *= keys.factors(i, is_key); });
}

// Inverts 1 + the part of `lower` below the diagonal by forward substitution, each column by itself.
template <class Team>
RINGTUNE_STAGE void invert(const Team& team, Tile inverse, Tile lower) {
  team.each(inverse.first_column(), [=](int column, int /*only*/) {
    for (int row = 0; row < inverse.rows; ++row) {
      float value = row == column ? 1 : 0;
      for (int k = column; k < row; ++k) value -= lower(row, k) * inverse(k, column);
      inverse(row, column) = value;
    }
  });
}

template <class Team>
RINGTUNE_STAGE void prepare_value_head(const Team& team, const DeltaRule& op, const Chunk& chunk,
                                       const KeyHead& keys, int64_t head) {
  const ValueHead own = chunk.value_head(head);
  const Tile elapsed = own.from_start;
  team.each(elapsed, [=](int i, int /*only*/) {
    float sum = 0;
    for (int k = 0; k <= i; ++k) sum += op.log_decay[chunk.rate_at(k, head)];
    elapsed(i) = sum;
  });
  const Tile lower = own.attention;
  team.each(own.decay, [=](int i, int j) {
    own.decay(i, j) = j <= i ? team.exp(elapsed(i) - elapsed(j)) : 0;
    lower(i, j) = chunk.beta(i, head) * own.decay(i, j) * keys.overlaps(i, j);
  });
  team.each(elapsed, [=](int i, int /*only*/) { own.from_start(i) = team.exp(elapsed(i)); });
  invert(team, own.inverse, lower);
  team.multiply(own.attention, keys.query, keys.key.transposed(), false);
  team.each(own.attention, [=](int i, int j) { own.attention(i, j) *= own.decay(i, j); });
}

// All that does not depend on the state, for one key head of one chunk.
template <class Team>
RINGTUNE_STAGE void prepare(const Team& team, const DeltaRule& op, int64_t task) {
  const Chunk chunk(op, task / op.heads.keys);
  const int64_t head = task % op.heads.keys;
  const KeyHead keys = chunk.key_head(head);
  for (int is_key = 0; is_key < 2; ++is_key) normalise(team, op, chunk, head, is_key);
  team.multiply(keys.overlaps, keys.key, keys.key.transposed(), false);
  const int64_t group = op.heads.values / op.heads.keys;
  for (int64_t i = 0; i < group; ++i) prepare_value_head(team, op, chunk, keys, head * group + i);
}

// A task of a scan: some columns of one value head, through all the chunks of a sequence.
struct Slice {
  RINGTUNE_STAGE Slice(const DeltaRule& op, int64_t task)
      : first(static_cast<int>(task % op.slices()) * DeltaRule::kSlice),
        head(task / op.slices() % op.heads.values),
        key_head(head / (op.heads.values / op.heads.keys)),
        sequence(task / op.slices() / op.heads.values) {}

  int first;
  int64_t head;
  int64_t key_head;
  int64_t sequence;
};

template <class Team>
RINGTUNE_STAGE void scan_chunk(const Team& team, const DeltaRule& op, const Chunk& chunk,
                               const Slice& slice) {
  const int64_t head = slice.head;
  const int first = slice.first;
  const KeyHead keys = chunk.key_head(slice.key_head);
  const ValueHead own = chunk.value_head(head);
  const Tile before = chunk.state_before(op.states, op.first_states, head).slice(first);
  const Tile written = own.written.slice(first);
  const Tile work = chunk.value_scratch(head, 0).slice(first);

  if (before.exists()) team.multiply(work, keys.key, before, false);
  team.each(work, [=](int i, int j) {
    const float recalled = before.exists() ? own.from_start(i) * work(i, j) : 0;
    work(i, j) = chunk.beta(i, head) * (team.read(op.qkv, chunk.value_at(i, head) + first + j) - recalled);
  });
  team.multiply(written, own.inverse, work, false);

  if (before.exists()) {
    team.multiply(work, keys.query, before, false);
    team.each(work, [=](int i, int j) { work(i, j) *= own.from_start(i); });
  }
  team.multiply(work, own.attention, written, before.exists());
  team.each(work, [=](int i, int j) {
    team.write(op.output, chunk.output_at(i, head) + first + j, work(i, j));
    work(i, j) = own.to_end(i) * written(i, j);
  });

  const Tile after = chunk.state_after(op.states, op.last_states, head).slice(first);
  if (!after.exists()) return;
  if (before.exists()) team.each(after, [=](int i, int j) { after(i, j) = own.over_chunk() * before(i, j); });
  team.multiply(after, keys.key.transposed(), work, before.exists());
}

template <class Team>
RINGTUNE_STAGE void scan_chunk_backward(const Team& team, const DeltaRule& op, const Chunk& chunk,
                                        const Slice& slice) {
  const int64_t head = slice.head;
  const int first = slice.first;
  const KeyHead keys = chunk.key_head(slice.key_head);
  const ValueHead own = chunk.value_head(head);
  const Tile grad_after = chunk.state_after(op.grad_states, nullptr, head).slice(first);
  const Tile grad_output = chunk.scan_gradients(head).output.slice(first);
  const Tile grad_surprise = chunk.scan_gradients(head).surprise.slice(first);
  const Tile work = chunk.value_scratch(head, 0).slice(first);

  if (grad_after.exists()) team.multiply(work, keys.key, grad_after, false);
  team.each(work, [=](int i, int j) {
    grad_output(i, j) = team.read(op.grad_output, chunk.output_at(i, head) + first + j);
    work(i, j) = grad_after.exists() ? own.to_end(i) * work(i, j) : 0;
  });
  team.multiply(work, own.attention.transposed(), grad_output, true);
  team.multiply(grad_surprise, own.inverse.transposed(), work, false);
  team.each(work, [=](int i, int j) {
    const float grad_value = chunk.beta(i, head) * grad_surprise(i, j);
    team.write(op.grad_qkv, chunk.value_at(i, head) + first + j, grad_value);
    work(i, j) = -own.from_start(i) * grad_value;
  });

  const Tile grad_before = chunk.state_before(op.grad_states, nullptr, head).slice(first);
  if (!grad_before.exists()) return;
  if (grad_after.exists())
    team.each(grad_before, [=](int i, int j) { grad_before(i, j) = own.over_chunk() * grad_after(i, j); });
  team.multiply(grad_before, keys.key.transposed(), work, grad_after.exists());
  team.each(work, [=](int i, int j) { work(i, j) = own.from_start(i) * grad_output(i, j); });
  team.multiply(grad_before, keys.query.transposed(), work, true);
}

// The last stage's matrices. The first four are sums over the value heads that share the key head.
struct Gradients {
  Tile query;
  Tile key;
  Tile scores;    // Q K'
  Tile overlaps;  // K K', plus its own transpose
  Tile attention;
  Tile lower;
  Tile through_state;
  Tile elapsed;  // of each token's sum of log_decay since the chunk's start
  Tile to_end;   // of the logarithm of each token's decay until the chunk's end
};

// The gradients that come from what the chunk's own tokens write.
template <class Team>
RINGTUNE_STAGE void back_within_chunk(const Team& team, const DeltaRule& op, const Chunk& chunk,
                                      const KeyHead& keys, int64_t head, const Gradients& grad) {
  const ValueHead own = chunk.value_head(head);
  const ScanGradients scan = chunk.scan_gradients(head);
  team.multiply(grad.attention, scan.output, own.written.transposed(), false);
  team.multiply(grad.lower, scan.surprise, own.written.transposed(), false);
  team.each(grad.lower, [=](int i, int j) {
    grad.lower(i, j) = j < i ? -grad.lower(i, j) * own.decay(i, j) : 0;
    grad.scores(i, j) += grad.attention(i, j) * own.decay(i, j);
    // From here on it is the gradient of the logarithm of `decay`.
    grad.attention(i, j) = (j < i ? grad.attention(i, j) * own.attention(i, j) : 0) +
                           chunk.beta(i, head) * grad.lower(i, j) * keys.overlaps(i, j);
  });
  team.each(grad.overlaps, [=](int i, int j) {
    grad.overlaps(i, j) += chunk.beta(i, head) * grad.lower(i, j) + chunk.beta(j, head) * grad.lower(j, i);
  });
  team.sum_rows(
      grad.attention, [=](int i, int j) { return grad.attention(i, j) - grad.attention(j, i); },
      [=](int i, float sum) { grad.elapsed(i) = sum; });
  team.sum_rows(
      grad.lower, [=](int i, int j) { return grad.lower(i, j) * keys.overlaps(i, j); },
      [=](int i, float sum) { op.grad_beta[chunk.rate_at(i, head)] = sum; });
  team.sum_rows(
      scan.surprise,
      [=](int i, int j) { return scan.surprise(i, j) * team.read(op.qkv, chunk.value_at(i, head) + j); },
      [=](int i, float sum) { op.grad_beta[chunk.rate_at(i, head)] += sum; });
}

// For a term weight(i) * side_i S whose gradient is `left`: adds to the gradient of the side, which is the
// queries or the keys, and calls take(i, side_i . left_i S').
template <class Team, class Weight, class Take>
RINGTUNE_STAGE void back_through_state(const Team& team, Tile left, Tile state, Tile side, Tile grad_side,
                                       Tile work, const Weight& weight, const Take& take) {
  team.multiply(work, left, state.transposed(), false);
  team.each(work, [=](int i, int j) { grad_side(i, j) += weight(i) * work(i, j); });
  team.sum_rows(work, [=](int i, int j) { return side(i, j) * work(i, j); }, take);
}

// The gradients that come through the states at the chunk's two ends, and then all of log_decay's.
template <class Team>
RINGTUNE_STAGE void back_across_chunks(const Team& team, const DeltaRule& op, const Chunk& chunk,
                                       const KeyHead& keys, int64_t head, const Gradients& grad) {
  const ValueHead own = chunk.value_head(head);
  const ScanGradients scan = chunk.scan_gradients(head);
  const Tile before = chunk.state_before(op.states, nullptr, head);
  const Tile grad_after = chunk.state_after(op.grad_states, nullptr, head);
  if (before.exists()) {
    back_through_state(
        team, scan.output, before, keys.query, grad.query, grad.through_state,
        [=](int i) { return own.from_start(i); },
        [=](int i, float sum) { grad.elapsed(i) += own.from_start(i) * sum; });
    back_through_state(
        team, scan.surprise, before, keys.key, grad.key, grad.through_state,
        [=](int i) { return -own.from_start(i) * chunk.beta(i, head); },
        [=](int i, float sum) {
          op.grad_beta[chunk.rate_at(i, head)] -= own.from_start(i) * sum;
          grad.elapsed(i) -= own.from_start(i) * chunk.beta(i, head) * sum;
        });
  }
  if (grad_after.exists()) {
    back_through_state(
        team, own.written, grad_after, keys.key, grad.key, grad.through_state,
        [=](int i) { return own.to_end(i); },
        [=](int i, float sum) { grad.to_end(i) = own.to_end(i) * sum; });
  }
  const int passed_rows = before.exists() && grad_after.exists() ? before.rows : 0;
  const Tile passed = grad.through_state.transposed();
  if (passed_rows > 0) {
    team.sum_rows(
        before, [=](int i, int j) { return before(i, j) * grad_after(i, j); },
        [=](int i, float sum) { passed(i) = own.over_chunk() * sum; });
  }
  team.each(grad.elapsed, [=](int i, int /*only*/) {
    float sum = 0;
    for (int k = i; k < grad.elapsed.rows; ++k) sum += grad.elapsed(k);
    for (int k = 0; grad_after.exists() && k < i; ++k) sum += grad.to_end(k);
    for (int k = 0; k < passed_rows; ++k) sum += passed(k);
    op.grad_log_decay[chunk.rate_at(i, head)] = sum;
  });
}

template <class Team>
RINGTUNE_STAGE void back_through_length(const Team& team, const DeltaRule& op, const Chunk& chunk,
                                        int64_t head, int is_key, const Gradients& grad) {
  const KeyHead keys = chunk.key_head(head);
  const Tile own = is_key == 1 ? keys.key : keys.query;
  const Tile gradient = is_key == 1 ? grad.key : grad.query;
  const Tile along = grad.elapsed;
  team.sum_rows(
      own, [=](int i, int j) { return own(i, j) * gradient(i, j); },
      [=](int i, float sum) { along(i) = sum / squared_length(op, is_key); });
  team.each(own, [=](int i, int j) {
    team.write(op.grad_qkv, chunk.query_or_key_at(i, head, is_key) + j,
               keys.factors(i, is_key) * (gradient(i, j) - along(i) * own(i, j)));
  });
}

// All gradients but the values', for one key head of one chunk.
template <class Team>
RINGTUNE_STAGE void gradients(const Team& team, const DeltaRule& op, int64_t task) {
  const Chunk chunk(op, task / op.heads.keys);
  const int64_t head = task % op.heads.keys;
  const KeyHead keys = chunk.key_head(head);
  const int64_t size = op.heads.key_size;
  Cutter cut = chunk.key_scratch(head);
  const Gradients grad{cut.take(size), cut.take(size), cut.square(), cut.square(), cut.square(),
                       cut.square(),   cut.take(size), cut.take(1),  cut.take(1)};
  team.each(grad.query, [=](int i, int j) { grad.query(i, j) = grad.key(i, j) = 0; });
  team.each(grad.scores, [=](int i, int j) { grad.scores(i, j) = grad.overlaps(i, j) = 0; });
  const int64_t group = op.heads.values / op.heads.keys;
  for (int64_t i = 0; i < group; ++i) {
    back_within_chunk(team, op, chunk, keys, head * group + i, grad);
    back_across_chunks(team, op, chunk, keys, head * group + i, grad);
  }
  team.multiply(grad.query, grad.scores, keys.key, true);
  team.multiply(grad.key, grad.scores.transposed(), keys.query, true);
  team.multiply(grad.key, grad.overlaps, keys.key, true);
  for (int is_key = 0; is_key < 2; ++is_key) back_through_length(team, op, chunk, head, is_key, grad);
}

template <DeltaRule::Stage kStage, class Team>
RINGTUNE_STAGE void run_task(const Team& team, const DeltaRule& op, int64_t task) {
  if constexpr (kStage == DeltaRule::Stage::kPrepare) {
    prepare(team, op, task);
  } else if constexpr (kStage == DeltaRule::Stage::kGradients) {
    gradients(team, op, task);
  } else {
    const Slice slice(op, task);
    const int64_t first = op.first_chunks[slice.sequence];
    const int64_t count = op.first_chunks[slice.sequence + 1] - first;
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (kStage == DeltaRule::Stage::kScan) {
        scan_chunk(team, op, Chunk(op, first + i), slice);
      } else {
        scan_chunk_backward(team, op, Chunk(op, first + count - 1 - i), slice);
      }
    }
  }
}

// Calls `body.template operator()<kStage>()`.
template <class Body>
void with_stage(DeltaRule::Stage stage, const Body& body) {
  using enum DeltaRule::Stage;
  if (stage == kPrepare) body.template operator()<kPrepare>();
  if (stage == kScan) body.template operator()<kScan>();
  if (stage == kScanBackward) body.template operator()<kScanBackward>();
  if (stage == kGradients) body.template operator()<kGradients>();
}

}  // namespace ringtune::delta
