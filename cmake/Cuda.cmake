# Sets RINGTUNE_HAS_CUDA, and with it defines cuda::runtime and torch::cuda. The runtime, cuBLAS and NCCL
# are the copies that torch loads: a second copy under the same soname would break it.
set(RINGTUNE_HAS_CUDA OFF)
if(SKBUILD)
  # A package is often built on a login node, and run on cards that it has never seen.
  set(RINGTUNE_CUDA_ARCHITECTURES all CACHE STRING "local, all, or a list such as 80;90")
endif()
set(RINGTUNE_CUDA_ARCHITECTURES local CACHE STRING "local, all, or a list such as 80;90")
cmake_path(GET TORCH_ROOT PARENT_PATH site_packages)
string(REGEX MATCH "^[0-9]+" cuda_major "${TORCH_CUDA_VERSION}")
cmake_path(GET RINGTUNE_PYTHON PARENT_PATH python_bin)
# Where pip and deploy/setup.sh put nvcc.
file(GLOB installed_nvcc_folders ${python_bin}/../lib/python*/site-packages/nvidia/cu${cuda_major}/bin
     ${python_bin}/../nvcc/bin ${site_packages}/nvidia/cu${cuda_major}/bin)

function(nvcc_matches_torch result nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "release ${cuda_major}\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(RINGTUNE_NVCC nvcc HINTS ${installed_nvcc_folders} PATHS ENV CUDA_HOME /usr/local/cuda
             PATH_SUFFIXES bin VALIDATOR nvcc_matches_torch)

if(NOT RINGTUNE_CUDA)
  set(cpu_only_because "RINGTUNE_CUDA is OFF")
elseif(NOT cuda_major)
  set(cpu_only_because "torch ${TORCH_VERSION} is a CPU-only build")
elseif(NOT RINGTUNE_NVCC)
  set(cpu_only_because "no nvcc for CUDA ${cuda_major} was found")
endif()
if(cpu_only_because)
  # pip hides the notice below, so a package that is meant for GPUs must not fall back.
  if(SKBUILD AND RINGTUNE_CUDA AND cuda_major AND (EXISTS /dev/nvidiactl OR "$ENV{RINGTUNE_CUDA_MAJOR}"))
    message(FATAL_ERROR "Cannot build for GPUs: ${cpu_only_because}. Load your site's CUDA module, or run "
                        "`conda install -c conda-forge cuda-nvcc-impl=${TORCH_CUDA_VERSION}`. To build for the "
                        "CPU only, set CMAKE_ARGS=-DRINGTUNE_CUDA=OFF.")
  elseif(RINGTUNE_CUDA AND NOT RINGTUNE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "Cannot build for GPUs: ${cpu_only_because}. deploy/setup.sh --nvcc installs nvcc.")
  endif()
  message(NOTICE "ringtune: building for the CPU only, because ${cpu_only_because}.")
  return()
endif()

set(architectures ${RINGTUNE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "all")
  # nvcc 13 has dropped sm_70, and nvcc before 12.8 lacks sm_100 and sm_120.
  execute_process(COMMAND ${RINGTUNE_NVCC} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" architectures "${known}")
  list(FILTER architectures INCLUDE REGEX "^(70|75|80|86|89|90|100|120)$")
elseif(architectures STREQUAL "local")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET RESULT_VARIABLE failed)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" architectures "${capabilities}")
  list(TRANSFORM architectures REPLACE "\\." "")
  list(REMOVE_DUPLICATES architectures)
  if(failed OR NOT architectures)
    set(architectures 80)
  endif()
endif()
list(SORT architectures COMPARE NATURAL)
list(JOIN architectures "," RINGTUNE_BUILT_ARCHITECTURES)
# Machine code for each, and PTX of the newest for cards that are newer still.
list(POP_BACK architectures newest)
list(TRANSFORM architectures APPEND "-real")
set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest})
message(STATUS "GPU code for compute capabilities ${RINGTUNE_BUILT_ARCHITECTURES}")

set(CMAKE_CUDA_COMPILER ${RINGTUNE_NVCC})
set(CMAKE_CUDA_STANDARD 20)
# PyPI's nvcc looks for its static libraries in lib64, but its wheels put them in lib.
cmake_path(GET RINGTUNE_NVCC PARENT_PATH nvcc_folder)
if(EXISTS ${nvcc_folder}/../lib/libcudart_static.a)
  set(CMAKE_CUDA_FLAGS_INIT "-L\"${nvcc_folder}/../lib\"")
endif()
enable_language(CUDA)
string(REGEX REPLACE "^([0-9]+)\\.([0-9]+).*" "1000 * \\1 + 10 * \\2" nvcc_version ${CMAKE_CUDA_COMPILER_VERSION})
math(EXPR RINGTUNE_NVCC_VERSION "${nvcc_version}")
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
if(cuda_major LESS 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Wno-deprecated-gpu-targets>)  # a CUDA 12 build exists for sm_70
endif()

set(wheel_folders ${site_packages}/nvidia/cu${cuda_major} ${site_packages}/nvidia/cuda_runtime
                  ${site_packages}/nvidia/cublas ${site_packages}/nvidia/cusparse
                  ${site_packages}/nvidia/cusolver ${site_packages}/nvidia/nccl ${site_packages}/nvidia/nvtx)
# The first search keeps a module's or conda's CMAKE_PREFIX_PATH from coming before torch's wheels.
function(find_cuda_library variable file)
  find_library(${variable} ${file} HINTS ${wheel_folders} PATH_SUFFIXES lib NO_DEFAULT_PATH)
  find_library(${variable} ${file} HINTS ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT} PATH_SUFFIXES lib lib64 REQUIRED)
endfunction()
find_cuda_library(CUDART_LIBRARY libcudart.so.${cuda_major})
find_cuda_library(CUBLAS_LIBRARY libcublas.so.${cuda_major})
find_cuda_library(CUBLAS_LT_LIBRARY libcublasLt.so.${cuda_major})
find_cuda_library(NCCL_LIBRARY libnccl.so.2)

add_library(cuda::runtime INTERFACE IMPORTED)
target_include_directories(cuda::runtime INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(cuda::runtime INTERFACE ${CUDART_LIBRARY})

add_library(torch::cuda INTERFACE IMPORTED)
foreach(folder ${wheel_folders})
  if(EXISTS ${folder}/include)
    target_include_directories(torch::cuda INTERFACE ${folder}/include)
  endif()
endforeach()
# libtorch_cuda registers its operators when it is loaded, so the linker must keep it.
target_link_libraries(torch::cuda INTERFACE
  -Wl,--push-state,--no-as-needed ${TORCH_ROOT}/lib/libtorch_cuda.so -Wl,--pop-state
  ${TORCH_ROOT}/lib/libc10_cuda.so ${CUBLAS_LIBRARY} ${CUBLAS_LT_LIBRARY} ${NCCL_LIBRARY}
  ${CMAKE_DL_LIBS} torch::cpu cuda::runtime)
set(RINGTUNE_HAS_CUDA ON)
