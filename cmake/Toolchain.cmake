# Language level, warnings, and the tools that keep the build fast.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RINGTUNE_WERROR})
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

if(RINGTUNE_FUZZ)
  add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined
                      -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# An active environment made from deploy/environment.yml supplies the libraries.
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS "$ENV{CONDA_PREFIX}/include/oniguruma.h")
  set(RINGTUNE_CONDA $ENV{CONDA_PREFIX} CACHE PATH "The conda environment that holds the libraries")
endif()
if(RINGTUNE_CONDA)
  list(PREPEND CMAKE_PREFIX_PATH ${RINGTUNE_CONDA})
  # Its linker does not look in the system's folders, where the site's MPI has its own dependencies.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--allow-shlib-undefined")
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let another checkout reuse the cache; the sloppiness is what precompiled headers need.
  # In depend mode, a miss does not run the preprocessor twice.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# RPATH rather than RUNPATH, as in torch's own libraries: a CUDA module's LD_LIBRARY_PATH must not swap
# cuBLAS or NCCL for another release than torch was built with.
add_link_options(LINKER:--disable-new-dtags)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  # Otherwise mold 1.10 may start the read-only data in a page that it does not map, and the program cannot load.
  add_link_options(-fuse-ld=mold LINKER:-z,separate-loadable-segments)
endif()
