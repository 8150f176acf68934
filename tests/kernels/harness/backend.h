#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops/ops.h"

// Where the ops under test run. Each test program links one definition, from backends/.
namespace ringtune::backend {

std::optional<std::string> why_unavailable();

// Every test runs once in each variant: an instruction set, say, or an order of threads.
std::vector<std::string> variants();
void select_variant(int index);

// Returns when the op has finished.
void run(const Op& op);

// How much to put on each side of an array. None where a sanitizer watches the allocation's own edges.
size_t guard_bytes();

// Aligned to 16 bytes.
std::byte* allocate(size_t bytes);
void release(std::byte* memory);
// Copies in either direction between the host and allocated memory.
void copy(std::span<const std::byte> source, std::byte* destination);

}  // namespace ringtune::backend
