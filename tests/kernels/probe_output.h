#pragma once

#include <iostream>
#include <iterator>

namespace ringtune {

// Writes the arrays' raw bytes to standard output, end to end, as probes.py reads them.
template <class... Arrays>
void write_all(const Arrays&... arrays) {
  (std::cout.write(reinterpret_cast<const char*>(arrays.data()), std::ssize(arrays) * sizeof(arrays[0])),
   ...);
}

}  // namespace ringtune
