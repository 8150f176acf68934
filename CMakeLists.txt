cmake_minimum_required(VERSION 3.25.2)
project(ringtune VERSION 0.1.0 LANGUAGES CXX)

set(RINGTUNE_CUDA AUTO CACHE STRING "Build the GPU code: ON, OFF, or AUTO (when nvcc and a CUDA torch are found)")
option(RINGTUNE_TESTS "Define the test targets" OFF)
option(RINGTUNE_FUZZ "Build for libFuzzer, with sanitizers; needs clang" OFF)
option(RINGTUNE_WERROR "Treat warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Toolchain)
include(LibTorch)
include(Cuda)
include(Dependencies)
include(Targets)
include(Parquet)
include(SlurmScript)
configure_file(cmake/build_info.h.in generated/build_info.h)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

# A library for each folder, lowest first. A folder may include only those before it, which tests/test_layout.py
# checks against this file. Only the libraries marked TORCH pay for LibTorch's headers.
ringtune_library(ops kernels/ops)
ringtune_library(cpu_kernels kernels/cpu LINKS ops ${TORCH_OPENMP})
# No fused multiply-adds: every instruction set then gives the same bits, so replicas stay identical.
target_compile_options(cpu_kernels PRIVATE -O3 -fopenmp -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(RINGTUNE_HAS_CUDA)
  ringtune_library(cuda_kernels kernels/cuda LINKS ops cuda::runtime)
  # nvcc reads the headers again for each card, which takes longer than most kernels do.
  list(LENGTH CMAKE_CUDA_ARCHITECTURES cards)
  if(cards GREATER 1)
    ringtune_compile_in_batches(cuda_kernels)
  endif()
  # A register spill or a use of local memory is reported, and with RINGTUNE_WERROR stops the build.
  target_compile_options(cuda_kernels PRIVATE -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  # Code for every GPU is otherwise most of the program's size.
  target_compile_options(cuda_kernels PRIVATE -Xfatbin=-compress-all)
  # Drivers for CUDA 12 may be too old to unpack this.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    target_compile_options(cuda_kernels PRIVATE --compress-mode=size)
  endif()
endif()
ringtune_library(kernels kernels TORCH LINKS cpu_kernels)
ringtune_library(devices kernels/devices TORCH LINKS kernels
                 "$<$<BOOL:${RINGTUNE_HAS_CUDA}>:torch::cuda;cuda_kernels>")

ringtune_library(support core/support JSON LINKS fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads
                 ZLIB::ZLIB)
ringtune_library(options core/options JSON LINKS support yaml-cpp)
ringtune_library(ranks core/ranks LINKS support)
ringtune_library(tensor_files core/tensor_files JSON LINKS support)
ringtune_library(hub core/hub JSON LINKS tensor_files CURL::libcurl)
ringtune_library(text core/text JSON LINKS support PkgConfig::oniguruma PkgConfig::utf8proc)
ringtune_library(jinja core/chat/jinja JSON LINKS text)
ringtune_library(chat core/chat JSON LINKS jinja)
ringtune_library(data_sources core/data/sources JSON LINKS hub options yaml-cpp)
ringtune_library(data_read core/data/read JSON LINKS text ${CMAKE_DL_LIBS})
ringtune_library(data_store core/data/store JSON LINKS text)
ringtune_library(data core/data JSON LINKS chat data_read data_store options)
ringtune_library(generate core/generate JSON LINKS ops options)
ringtune_library(metrics core/metrics LINKS text)
ringtune_library(layers core/layers TORCH LINKS kernels support)
ringtune_library(memory core/memory TORCH LINKS layers)
ringtune_library(weights core/weights TORCH LINKS layers hub options text)
ringtune_library(optim core/optim TORCH LINKS layers options ranks)
ringtune_library(tasks core/tasks TORCH LINKS data metrics weights)
ringtune_library(batching core/batching TORCH LINKS tasks)
ringtune_library(checkpoint core/checkpoint TORCH LINKS optim tasks)
ringtune_library(report core/report TORCH LINKS checkpoint memory Boost::headers)
ringtune_library(train core/train TORCH LINKS batching memory optim)
ringtune_library(infer core/infer TORCH LINKS batching checkpoint generate memory)

ringtune_library(models models TORCH LINKS layers)
ringtune_library(gguf models/gguf TORCH LINKS models tensor_files text)

ringtune_library(collectives distributed/collectives LINKS devices ranks)
ringtune_library(placement distributed/placement LINKS collectives)
ringtune_library(launch distributed/launch LINKS support Boost::headers)
ringtune_library(watchdog distributed/watchdog TORCH LINKS collectives launch)
ringtune_library(slurm distributed/slurm LINKS collectives launch)
foreach(target collectives launch)
  # Private, since some MPIs' flags, such as -pthread, would not suit the precompiled header.
  target_link_libraries(${target} PRIVATE MPI::MPI_CXX)
  target_compile_definitions(${target} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endforeach()

ringtune_library(job launcher/job TORCH LINKS data_sources gguf infer placement report train)
ringtune_library(run launcher/run TORCH LINKS job watchdog)
ringtune_library(commands launcher/commands TORCH LINKS run slurm)
ringtune_library(launcher launcher TORCH LINKS commands)

add_executable(ringtune launcher/main.cpp)
target_link_libraries(ringtune PRIVATE launcher)
include(Install)

if(RINGTUNE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
