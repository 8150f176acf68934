// Lets the Python tests score a corpus. Reads a JSON line of pairs [reference, prediction], and prints a line
// [bleu, chrf].
#include <iostream>

#include "core/metrics/translation_scores.h"
#include "core/support/json.h"

int main() {
  using ringtune::Json;
  using ringtune::TranslationCounts;
  try {
    for (std::string line; std::getline(std::cin, line);) {
      TranslationCounts counts;
      for (const Json& pair : Json::parse(line))
        counts += TranslationCounts::of(pair.at(0).get<std::string>(), pair.at(1).get<std::string>());
      std::cout << Json::array({counts.bleu(), counts.chrf()}) << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
