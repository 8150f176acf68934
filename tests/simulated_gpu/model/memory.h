#pragma once

#include "tests/simulated_gpu/model/order.h"

// Device addresses can be neither read nor written. Their contents lie in a shadow that only the simulator
// knows.
namespace ringtune::simulated_gpu {

inline Bytes bytes_at(const void* start, size_t count) {
  return {static_cast<std::byte*>(const_cast<void*>(start)), count};
}

// Ranges that do not touch one another.
class Blocks {
 public:
  void add(Bytes block) { sizes_[block.data()] = block.size(); }
  // A fault if none starts there.
  Bytes remove(void* start);
  // Neighbours count as one.
  bool cover(Bytes range) const;

 private:
  std::map<const std::byte*, size_t> sizes_;
};

bool is_device_address(const void* address);
Bytes reserve_addresses(size_t count);
// New memory holds NaN, or -1.
void map(Bytes addresses);
Bytes unmap(void* start);
Blocks& pinned_blocks();

// Takes some of the card's memory. Returns false when there is no room.
bool take_memory(size_t bytes);
size_t free_memory();

// Queues a use of device memory, and returns its shadow. A fault unless all of it is mapped.
Bytes use_on_device(Stream stream, Bytes range, Use use, std::string_view what);
Bytes shadow_of(Bytes range);
// Zeroes without touching whole pages, so that a dry run takes little of the host's memory.
void fill_with_zeros(Bytes host_memory);

}  // namespace ringtune::simulated_gpu
