#include "core/options/preference_settings.h"

#include "core/options/describe.h"
#include "core/options/options.h"
#include "core/options/table.h"

namespace ringtune {

OrderedJson preference_settings(const Options& options) {
  const OrderedJson all = options_as_json(options);
  OrderedJson settings = OrderedJson::object();
  for (const OptionSpec& option : options_of_group(kPreferenceGroup)) {
    const std::string name(option.name);
    if (option.field.load(options) != option.field.load(Options{})) settings[name] = all.at(name);
  }
  return settings;
}

void fill_in_preference_settings(const JsonFields& recorded, Options& options) {
  for (const OptionSpec& option : options_of_group(kPreferenceGroup)) {
    const std::string name(option.name);
    if (!recorded.has(name) || options.given.contains(name)) continue;
    const Json& written = recorded.json()[name];
    const std::optional<OptionValue> value =
        option.field.parse(option.field.arity == Arity::kMany
                               ? recorded.names(name)
                               : Words{written.is_string() ? written.get<std::string>() : written.dump()});
    if (!value) recorded.reject_value(name, option.field.accepts);
    option.field.store(options, *value);
  }
}

}  // namespace ringtune
