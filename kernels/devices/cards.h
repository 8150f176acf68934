#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/rates.h"

namespace ringtune {

// A GPU that can be planned for by name.
struct Card {
  std::string_view key;
  std::string_view name;
  int capability;     // 90 for sm_90
  int64_t mebibytes;  // what CUDA offers, which is less than the label says, rounded down across drivers
  Rates rates;        // estimates of what 16-bit training sustains, which is less than the data sheet says
  std::string_view driver_name;  // what the driver calls the card
};

// PCIe 5 counts as this too, since a node's cards share the host's memory.
inline constexpr double kPcie4 = 24e9;

inline constexpr std::array kCards{
    Card{"b200", "B200", 100, 182'500, {1400e12, 6500e9, kPcie4}, "NVIDIA B200"},
    Card{"h200", "H200", 90, 143'000, {700e12, 4000e9, kPcie4}, "NVIDIA H200"},
    Card{"h100", "H100", 90, 80'900, {700e12, 2700e9, kPcie4}, "NVIDIA H100 80GB HBM3"},
    Card{"a100-80", "A100 80GB", 80, 81'000, {250e12, 1700e9, kPcie4}, "NVIDIA A100-SXM4-80GB"},
    Card{"a100-40", "A100 40GB", 80, 40'300, {250e12, 1300e9, kPcie4}, "NVIDIA A100-SXM4-40GB"},
    Card{"l40s", "L40S", 89, 45'300, {220e12, 700e9, kPcie4}, "NVIDIA L40S"},
    Card{"l4", "L4", 89, 22'400, {65e12, 250e9, kPcie4}, "NVIDIA L4"},
    Card{"a10", "A10", 86, 22'400, {75e12, 500e9, kPcie4}, "NVIDIA A10"},
    Card{"rtx4090", "RTX 4090", 89, 24'000, {155e12, 850e9, kPcie4}, "NVIDIA GeForce RTX 4090"},
    Card{"rtx3090", "RTX 3090", 86, 24'000, {68e12, 800e9, kPcie4}, "NVIDIA GeForce RTX 3090"},
    Card{"t4", "T4", 75, 14'900, {30e12, 250e9}, "Tesla T4"},
    Card{"v100", "V100 16GB", 70, 16'100, {85e12, 750e9}, "Tesla V100-PCIE-16GB"},
    Card{"v100-32", "V100 32GB", 70, 32'400, {85e12, 750e9}, "Tesla V100-PCIE-32GB"}};

// From this capability on, a card has bfloat16 and flash attention.
inline constexpr int kAmpere = 80;
// From this one on, it has FP8.
inline constexpr int kAda = 89;

}  // namespace ringtune
