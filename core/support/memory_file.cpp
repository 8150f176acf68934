#include "core/support/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/support/error.h"

namespace ringtune {

MemoryFile::MemoryFile() : descriptor_(memfd_create("ringtune", MFD_CLOEXEC)) {
  if (descriptor_ < 0) fail("cannot make a file in memory: {}", system_error_text());
}

MemoryFile::MemoryFile(std::string_view content) : MemoryFile() { File(path(), O_WRONLY).write(content); }

MemoryFile::~MemoryFile() { close(descriptor_); }

Path MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

}  // namespace ringtune
