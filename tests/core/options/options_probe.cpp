// options_probe [CONFIG.yaml] [--option value]...   prints the options and the notes as JSON
// options_probe --help=markdown                     prints the reference page
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/data/sources/data_source.h"
#include "core/options/describe.h"
#include "core/options/parse.h"
#include "core/support/error.h"
#include "core/support/log.h"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    if (arguments == std::vector<std::string>{"--help=markdown"}) {
      fmt::print("{}", ringtune::options_markdown());
      return 0;
    }
    const ringtune::Options options = ringtune::parse_options(arguments, {}, ringtune::settle_data_source);
    nlohmann::ordered_json json = ringtune::options_as_json(options);
    json["notes"] = options.notes;
    fmt::print("{}\n", json.dump(1));
  } catch (const ringtune::Error& error) {
    ringtune::log::error(error.what());
    return static_cast<int>(error.status());
  } catch (const std::exception& error) {
    ringtune::log::error(error.what());
    return 1;
  }
}
