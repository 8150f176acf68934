#include "distributed/collectives/explain.h"

#include <filesystem>

#include "kernels/out_of_memory.h"

namespace ringtune {
namespace {

std::string first_line(std::string_view text) { return std::string(text.substr(0, text.find('\n'))); }

}  // namespace

Error explain(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error;
  } catch (const c10::Error& error) {
    const std::string cause = first_line(error.what_without_backtrace());
    if (is_out_of_memory(error)) {
      const std::string figures =
          cause.starts_with("NVML") ? "" : cause.substr(0, cause.find(" Including non-PyTorch")) + " ";
      return {ExitStatus::kDoesNotFit, fmt::format("out of memory. {}Something else has taken memory since "
                                                   "the plan was made: end it, or set memory_limit.",
                                                   figures)};
    }
    // Contexts and cuBLAS handles take their memory outside LibTorch's allocator.
    if (cause.find("out of memory") != std::string::npos || cause.find("cublasCreate") != std::string::npos) {
      return {ExitStatus::kDoesNotFit,
              fmt::format("the GPU has too little free memory ({}). See what else uses it with nvidia-smi.",
                          cause)};
    }
    return {ExitStatus::kFailed, cause};
  } catch (const std::filesystem::filesystem_error& error) {
    return {ExitStatus::kFailed,
            fmt::format("cannot use {}: {}. Check the storage, and start again.",
                        error.path1().empty() ? "a folder" : error.path1().string(), error.code().message())};
  } catch (const std::bad_alloc&) {
    return {ExitStatus::kDoesNotFit,
            "out of host memory. Give the job more, or start fewer ranks on each node."};
  } catch (const std::exception& error) {
    return {ExitStatus::kFailed, error.what()};
  }
}

}  // namespace ringtune
