#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ringtune {

struct Options;

// Gives every option under its current name, in a form that parse_options reads back from a file.
nlohmann::ordered_json options_as_json(const Options& options);

// One "name value (TRL: value)" for each default in force that differs from TRL's.
std::vector<std::string> defaults_that_differ_from_trl(const Options& options);

// The options, grouped, for --help=all. A group is left out by the first words of its title.
std::string options_help(std::span<const std::string_view> left_out = {});
// A line or two on each of the options that `names` lists.
std::string brief_options_help(std::string_view names, bool states_defaults);

// Formats the options as the reference page, docs/options.md.
std::string options_markdown();

}  // namespace ringtune
