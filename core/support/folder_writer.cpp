#include "core/support/folder_writer.h"

#include <fcntl.h>

#include <optional>

#include "core/support/digest.h"
#include "core/support/error.h"

namespace ringtune {

FolderWriter::Written FolderWriter::write_through(const Path& path, const Fill& fill,
                                                  const std::string& advice) {
  const auto with_advice = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      std::string_view cause = error.what();
      if (cause.ends_with('.')) cause.remove_suffix(1);
      fail("{}. {}", cause, advice);
    }
  };
  std::optional<File> file;
  with_advice([&] { file.emplace(path, O_WRONLY | O_CREAT | O_TRUNC); });
  Sha256 hash;
  int64_t bytes = 0;
  fill([&](std::string_view piece) {
    hash.add(piece);
    bytes += std::ssize(piece);
    with_advice([&] { file->write(piece); });
  });
  with_advice([&] { file->finish(); });
  return {bytes, hash.finish()};
}

}  // namespace ringtune
