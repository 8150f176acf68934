#pragma once

namespace ringtune::cpu {

enum class InstructionSet { kBaseline, kAvx2, kAvx512 };

// The widest instruction set that this processor has.
InstructionSet widest_instruction_set();

// What the kernels use. Tests lower it to cover the narrower code.
InstructionSet& active_instruction_set();

}  // namespace ringtune::cpu
