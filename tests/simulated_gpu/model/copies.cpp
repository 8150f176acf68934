#include "tests/simulated_gpu/model/copies.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <vector>

#include "tests/simulated_gpu/model/gpu.h"
#include "tests/simulated_gpu/model/memory.h"
#include "tests/simulated_gpu/model/report.h"
#include "tests/simulated_gpu/model/settings.h"

namespace ringtune::simulated_gpu {
namespace {

// Ids, offsets and the like, which a dry run still moves.
constexpr size_t kLargestDryCopy = kMebibyte;

struct CopyInFlight {
  Clock done;
  Bytes pinned;
  Use use;
  std::vector<std::byte> contents;
};

std::list<CopyInFlight>& in_flight() {
  static auto* copies = new std::list<CopyInFlight>;
  return *copies;
}

template <class Condition>
void finish_copies(const Condition& is_due) {
  in_flight().remove_if([&](const CopyInFlight& copy) {
    if (!is_due(copy)) return false;
    if (copy.use == Use::kWrite) {
      std::ranges::copy(copy.contents, copy.pinned.begin());
    } else if (std::memcmp(copy.contents.data(), copy.pinned.data(), copy.pinned.size()) != 0) {
      fault("a race: the host changed the source of a copy that it had not waited for");
    }
    return true;
  });
}

enum class Place { kDevice, kPinned, kPageable };

struct Side {
  Place place = Place::kPageable;
  Bytes contents;

  Side(Stream stream, Bytes memory, Use use, std::string_view what) : contents(memory) {
    if (is_device_address(memory.data())) {
      place = Place::kDevice;
      contents = use_on_device(stream, memory, use, what);
    } else if (pinned_blocks().cover(memory)) {
      place = Place::kPinned;
      queue_use(stream, memory, use, what);
      finish_copies([&](const CopyInFlight& copy) { return overlap(copy.pinned, memory); });
    }
  }

  const char* name() const {
    if (place == Place::kDevice) return "device";
    return place == Place::kPinned ? "pinned" : "pageable";
  }
};

}  // namespace

void queue_copy(Stream stream, Bytes destination, Bytes source) {
  if (source.empty()) return;
  const Side from(stream, source, Use::kRead, "a copy's source");
  const Side to(stream, destination, Use::kWrite, "a copy's destination");
  trace("copy", fmt::format("{} to {}", from.name(), to.name()),
        fmt::format(R"("bytes":{},"is_default_stream":{})", source.size(), stream == nullptr));

  const auto keep_in_flight = [&](Bytes pinned, Use use) {
    in_flight().push_back({clock_of(stream), pinned, use, {from.contents.begin(), from.contents.end()}});
  };
  if (!computes() && source.size() > kLargestDryCopy) {
    fill_with_zeros(to.contents);
  } else if (to.place == Place::kPinned) {
    keep_in_flight(destination, Use::kWrite);
    std::ranges::fill(destination, std::byte{0xFF});
  } else {
    std::memmove(to.contents.data(), from.contents.data(), source.size());
    if (from.place == Place::kPinned) keep_in_flight(source, Use::kRead);
  }
  if (to.place == Place::kPageable) await(clock_of(stream), "a copy to pageable memory");
}

void await(const Clock& clock, std::string_view what) {
  trace("wait", what);
  while (has_stopped() && !host_has_waited_for(clock)) pause();
  wait_on_host(clock);
  finish_copies([](const CopyInFlight& copy) { return host_has_waited_for(copy.done); });
}

}  // namespace ringtune::simulated_gpu
