#include "core/options/frozen_options.h"
#include "core/support/json.h"
#include "distributed/collectives/together.h"
#include "launcher/commands/command.h"
#include "launcher/run/publishing.h"

namespace ringtune {

void upload(const Invocation& invocation) {
  const OutputOptions& options = invocation.options.output();
  as_first_rank(invocation.world, [&] {
    const std::string address = publish_result(options);
    print_result((options.json ? json_text(OrderedJson{{"url", address}}) : address) + "\n");
  });
}

}  // namespace ringtune
