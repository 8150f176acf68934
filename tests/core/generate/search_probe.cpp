// Lets the Python tests run searches on a scripted model.
//
//   search_probe REQUEST_JSON
//
// The request has "table", the model's rows of logits, and "cases". A case has "folder", "flags", "prompt"
// and "keys". Each case prints a line: per key, the new tokens and the number of steps.
#include <iostream>

#include "core/options/parse.h"
#include "core/support/json.h"
#include "tests/core/generate/advance_on_cpu.h"

namespace ringtune {
namespace {

using Table = std::vector<std::vector<float>>;

// The row of the table depends on the whole sequence, so a wrong parent shows.
size_t next_row(const Table& table, size_t row, TokenId token) {
  return (row * 31 + token + 1) % table.size();
}

Json generate(const Table& table, const GenerationSettings& settings, const std::vector<TokenId>& prompt,
              uint64_t key) {
  const std::unique_ptr<Search> search = start_search(settings, prompt, key);
  std::vector<size_t> rows = {0};
  for (const TokenId token : prompt) rows[0] = next_row(table, rows[0], token);
  int steps = 0;
  for (; !rows.empty(); ++steps) {
    std::vector<float> logits;
    for (const size_t row : rows) logits.insert(logits.end(), table[row].begin(), table[row].end());
    std::vector<size_t> next;
    for (const auto& [parent, token] : advance_on_cpu(*search, settings, logits))
      next.push_back(next_row(table, rows.at(parent), token));
    if (std::ssize(next) > settings.num_beams) fail("The search asks for {} branches.", next.size());
    rows = next;
  }
  return {{"tokens", search->result()}, {"steps", steps}};
}

void answer(const Json& request) {
  const auto table = request.at("table").get<Table>();
  for (const Json& test : request.at("cases")) {
    const Path folder = test.at("folder").get<std::string>();
    GeneratingModel model{
        .config_json = folder / "config.json", .vocabulary = std::ssize(table.at(0)), .max_positions = 1024};
    if (exists(folder / "generation_config.json"))
      model.generation_config_json = folder / "generation_config.json";
    const Options options = parse_options(test.at("flags").get<std::vector<std::string>>());
    const GenerationSettings settings = read_generation_settings(options, model);
    const auto prompt = test.at("prompt").get<std::vector<TokenId>>();
    Json results = Json::array();
    for (const Json& key : test.at("keys"))
      results.push_back(generate(table, settings, prompt, key.get<uint64_t>()));
    std::cout << results << '\n';
  }
}

}  // namespace
}  // namespace ringtune

int main(int argc, char** argv) {
  try {
    if (argc != 2) ringtune::fail("Usage: search_probe REQUEST_JSON");
    ringtune::answer(ringtune::read_json_object(argv[1]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
