#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "core/memory/planner.h"

// Plans, as people and programs read them.
namespace ringtune {

// Describes the plan in one line.
std::string describe(const Plan& plan, const MemoryNeeds& needs);
// Describes the plans for short rows, to follow the line above. Empty if there are none.
std::string describe(const std::vector<ShortRowPlan>& plans);
nlohmann::ordered_json as_json(const Plan& plan);

// Each use of memory with its bytes, and their sum.
std::vector<std::pair<std::string, int64_t>> memory_lines(const MemoryNeeds& needs, const Plan& plan);
std::string memory_table(const MemoryNeeds& needs, const Plan& plan);
nlohmann::ordered_json as_json(const MemoryUse& use);

// What costs the plan most time.
std::string describe_speed(const MemoryNeeds& needs, const Plan& plan);

}  // namespace ringtune
