#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ringtune {

struct PeftOptions {
  bool use_peft = true;
  bool load_in_4bit = true;
  bool bnb_4bit_use_double_quant = true;
  bool fp8 = false;
  int64_t lora_r = 16;
  double lora_alpha = 32;
  double lora_dropout = 0;
  std::vector<std::string> lora_target_modules;  // empty: every linear layer of the blocks
  std::vector<std::string> lora_modules_to_save;
  bool use_rslora = false;
};

}  // namespace ringtune
