#pragma once

namespace ringtune {

// What a device does in a second.
struct Rates {
  double flops;  // in large matrix products
  double bytes;  // read and written by a kernel that does little else
};

}  // namespace ringtune
