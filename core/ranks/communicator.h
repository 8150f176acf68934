#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace ringtune {

// A value that means the same in another process when its bytes are copied.
template <class T>
concept PlainValue = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T>;

// The ranks of a job. Every rank must make the same calls in the same order.
class Communicator {
 public:
  struct Position {
    int rank = 0;
    int size = 1;
    int local_rank = 0;  // among the ranks of this node
    int local_size = 1;
    int node = 0;  // the lowest rank on this node
  };

  explicit Communicator(Position position) : position_(position) {}
  virtual ~Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  const Position& position() const { return position_; }
  int rank() const { return position_.rank; }
  int size() const { return position_.size; }

  // Sums in place, in the memory of the rank's device and in order with its work. All ranks get the same
  // bits.
  virtual void all_reduce(std::span<float> values) = 0;
  // The same for bfloat16 values, given as their bits. Each partial sum is rounded.
  virtual void all_reduce_bfloat16(std::span<uint16_t> values) = 0;

  // These two divide their buffer into equal shards, one for each rank in order, and work in place too. After
  // the first, a rank's own shard holds its sums, and the others anything.
  virtual void reduce_scatter(std::span<float> values) = 0;
  virtual void all_gather_shards(std::span<std::byte> bytes) = 0;

  // The rest works in host memory. A broadcast gives every rank rank 0's value.
  virtual void broadcast_bytes(std::span<std::byte> bytes) = 0;

  template <PlainValue T>
  T broadcast(T value) {
    broadcast_bytes(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  std::string broadcast(std::string text) {
    text.resize(broadcast(text.size()));
    broadcast_bytes(std::as_writable_bytes(std::span(text)));
    return text;
  }

  // An all-gather gives every rank the values of all, in the order of the ranks.
  template <PlainValue T>
  std::vector<T> all_gather(const T& value) {
    return gather_lists<T>({&value, 1}, std::vector<int>(size(), sizeof(T)));
  }

  // The ranks' lists, laid end to end. They may differ in length.
  template <PlainValue T>
  std::vector<T> all_gather_joined(std::span<const T> values) {
    return gather_lists(values, all_gather(static_cast<int>(values.size_bytes())));
  }

  std::vector<std::string> all_gather(const std::string& text) {
    const std::vector<int> lengths = all_gather(static_cast<int>(text.size()));
    const std::vector<char> joined = gather_lists<char>(text, lengths);
    std::vector<std::string> texts;
    for (auto start = joined.begin(); const int length : lengths) {
      texts.emplace_back(start, start + length);
      start += length;
    }
    return texts;
  }

  template <PlainValue T>
  T largest(const T& value) {
    return std::ranges::max(all_gather(value));
  }

  bool is_true_on_all(bool condition) { return largest(condition ? 0 : 1) == 0; }

  virtual void barrier() = 0;

  // `lengths` has each rank's number of bytes, and `all` has room for their sum.
  virtual void all_gather_bytes(std::span<const std::byte> own, std::span<const int> lengths,
                                std::span<std::byte> all) = 0;

 protected:
  template <class T>
  std::span<T> shard_of(std::span<T> all, int owner) const {
    const size_t length = all.size() / size();
    return all.subspan(owner * length, length);
  }

 private:
  template <class T>
  std::vector<T> gather_lists(std::span<const T> own, const std::vector<int>& lengths) {
    std::vector<T> all(std::reduce(lengths.begin(), lengths.end(), size_t{0}) / sizeof(T));
    all_gather_bytes(std::as_bytes(own), lengths, std::as_writable_bytes(std::span(all)));
    return all;
  }

  Position position_;
};

}  // namespace ringtune
