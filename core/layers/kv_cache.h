#pragma once

#include <map>
#include <string>

#include "core/layers/pass.h"

namespace ringtune {

// The KV cache: the keys and values of one stream's tokens, for each attention layer that looks at them.
class KvCache {
 public:
  // Each is [slots, key heads, head_size].
  struct Entry {
    Tensor keys;
    Tensor values;
  };

  explicit KvCache(int64_t slots) : slots_(slots) {}

  int64_t slots() const { return slots_; }
  // Each layer is reallocated at its next store, so only one is ever held twice.
  void grow_to(int64_t slots) { slots_ = slots; }

  void store(const std::string& layer, const Tensor& slots, const Entry& arriving) {
    Entry& entry = entries_[layer];
    make_room(entry.keys, arriving.keys);
    make_room(entry.values, arriving.values);
    entry.keys.index_copy_(0, slots, arriving.keys);
    entry.values.index_copy_(0, slots, arriving.values);
  }
  const Entry& of(const std::string& layer) const { return entries_.at(layer); }

 private:
  void make_room(Tensor& held, const Tensor& arriving) const {
    if (held.defined() && held.size(0) >= slots_) return;
    Tensor larger = arriving.new_empty({slots_, arriving.size(1), arriving.size(2)});
    if (held.defined()) larger.narrow(0, 0, held.size(0)).copy_(held);
    held = std::move(larger);
  }

  int64_t slots_;
  std::map<std::string, Entry> entries_;
};

}  // namespace ringtune
