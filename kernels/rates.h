#pragma once

namespace ringtune {

// What a device does in a second.
struct Rates {
  double flops;              // in large matrix products
  double bytes;              // read and written by a kernel that does little else
  double host_bytes = 12e9;  // fetched from the host, by default over PCIe 3
};

}  // namespace ringtune
