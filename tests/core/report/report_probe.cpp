// report_probe SUMMARY.json METRICS.jsonl: writes the report.html of such a run into the current folder.
#include "core/report/monitor.h"

int main(int count, char** arguments) {
  using namespace ringtune;
  if (count != 3) return 2;
  try {
    Monitor monitor({.output_dir = "."});
    monitor.begin({.title = "probe"}, OrderedJson::object(), arguments[2], 0);
    monitor.show(OrderedJson::parse(read_file(arguments[1])));
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
