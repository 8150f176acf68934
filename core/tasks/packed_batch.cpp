#include "core/tasks/packed_batch.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ringtune {
namespace {

// Collects arrays, and fills each one's tensor with a view of a single upload.
class UploadBuffer {
 public:
  template <class T>
  void add(const std::vector<T>& values, Tensor& destination) {
    if (values.empty()) return;
    const size_t start = bytes_.size();
    const size_t size = values.size() * sizeof(T);
    bytes_.resize(start + (size + kAlignment - 1) / kAlignment * kAlignment);
    std::memcpy(bytes_.data() + start, values.data(), size);
    items_.push_back({&destination, static_cast<int64_t>(start), static_cast<int64_t>(size),
                      c10::CppTypeToScalarType<T>::value});
  }

  void send(Device& device) const {
    const Tensor host = device.pinned({std::ssize(bytes_)}, at::kByte);
    std::memcpy(host.data_ptr(), bytes_.data(), bytes_.size());
    const Tensor arrived = device.upload(host);
    for (const Item& item : items_)
      *item.destination = arrived.narrow(0, item.start, item.size).view(item.type);
  }

 private:
  static constexpr size_t kAlignment = 16;
  struct Item {
    Tensor* destination;
    int64_t start;
    int64_t size;
    at::ScalarType type;
  };
  std::vector<std::byte> bytes_;
  std::vector<Item> items_;
};

void end_sequence(SequenceOffsets& offsets, size_t end) {
  offsets.longest = std::max(offsets.longest, static_cast<int64_t>(end) - offsets.host.back());
  offsets.host.push_back(static_cast<int32_t>(end));
}

// Lists the tokens that each text sees, if any text continues another's start.
void pack_seen_tokens(std::span<const Example* const> examples, PackedSequences& packed,
                      UploadBuffer& buffer) {
  if (std::ranges::all_of(examples, [](const Example* example) { return example->fork.shared == 0; })) return;
  std::vector<int64_t> seen;
  packed.seen_offsets.host.push_back(0);
  for (int64_t first = 0; const Example* example : examples) {
    const Example::Fork& fork = example->fork;
    for (int64_t token = 0; token < example->tokens(); ++token) {
      if (token > 0 && token == fork.start) {
        end_sequence(packed.seen_offsets, seen.size());
        for (int64_t shared = 0; shared < fork.shared; ++shared) seen.push_back(first + shared);
      }
      seen.push_back(first + token);
    }
    end_sequence(packed.seen_offsets, seen.size());
    first += example->tokens();
  }
  buffer.add(seen, packed.seen_tokens);
  buffer.add(packed.seen_offsets.host, packed.seen_offsets.device);
}

void pack_stream(std::span<const Example* const> examples, size_t stream, std::optional<uint64_t> step_key,
                 PackedSequences& packed, UploadBuffer& buffer) {
  std::vector<int64_t>& ids = packed.host_ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> keys;
  std::vector<int64_t> types;
  packed.offsets.host.push_back(0);
  for (const Example* example : examples) {
    const std::vector<int32_t>& sequence = example->sequences[stream];
    const uint64_t row_key = derive_key(step_key.value_or(0), example->row);
    int64_t position = stream + 1 == example->sequences.size() ? example->first_position : 0;
    for (int64_t token = 0; token < std::ssize(sequence); ++token) {
      if (token > 0 && token == example->fork.start) {
        end_sequence(packed.offsets, ids.size());
        packed.whole_lengths.push_back(std::exchange(position, example->fork.shared));
      }
      ids.push_back(sequence[token]);
      positions.push_back(position++);
      if (step_key) keys.push_back(static_cast<int64_t>(derive_key(row_key, token)));
    }
    if (example->second_text > 0) {
      types.resize(packed.offsets.host.back() + example->second_text, 0);
      types.resize(ids.size(), 1);
    }
    end_sequence(packed.offsets, ids.size());
    packed.whole_lengths.push_back(position);
  }
  if (step_key) packed.dropout_seed = derive_key(*step_key, examples.front()->row);
  buffer.add(ids, packed.ids);
  buffer.add(positions, packed.positions);
  if (!types.empty()) types.resize(ids.size(), 0);
  buffer.add(types, packed.token_types);
  buffer.add(keys, packed.dropout_keys);
  buffer.add(packed.offsets.host, packed.offsets.device);
}

}  // namespace

PackedBatch pack(Device& device, std::span<const Example* const> examples, std::optional<uint64_t> step_key) {
  PackedBatch batch{.examples = {examples.begin(), examples.end()}};
  UploadBuffer buffer;
  batch.streams.resize(examples.front()->sequences.size());
  for (size_t stream = 0; stream < batch.streams.size(); ++stream) {
    pack_stream(examples, stream, step_key, batch.streams[stream], buffer);
  }

  pack_seen_tokens(examples, batch.streams.back(), buffer);

  std::vector<int64_t> positions;
  std::vector<int64_t> labels;
  std::vector<float> values;
  for (int64_t first = 0; const Example* example : examples) {
    for (const Example::Target& target : example->targets) {
      positions.push_back(first + target.position);
      labels.push_back(target.label);
    }
    values.insert(values.end(), example->values.begin(), example->values.end());
    first += std::ssize(example->sequences.back());
  }
  buffer.add(positions, batch.targets.positions);
  buffer.add(labels, batch.targets.labels);
  buffer.add(values, batch.targets.values);
  buffer.send(device);
  if (!values.empty()) batch.targets.values = batch.targets.values.view({batch.targets.count(), -1});
  return batch;
}

}  // namespace ringtune
