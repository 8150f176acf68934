# One precompiled header serves every target that includes LibTorch.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/torch_headers.cpp CONTENT "")
add_library(torch_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/torch_headers.cpp)
target_link_libraries(torch_headers PRIVATE torch::cpu fmt::fmt)
target_precompile_headers(torch_headers PRIVATE <ATen/core/Tensor.h> <fmt/format.h> <filesystem>)

function(ringtune_use_torch target)
  target_link_libraries(${target} PUBLIC torch::cpu fmt::fmt)
  target_precompile_headers(${target} REUSE_FROM torch_headers)
endfunction()

# ringtune_library(NAME FOLDER [TORCH] [LINKS target...]): a static library of the folder's sources.
function(ringtune_library name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg TORCH "" LINKS)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu ${folder}/*.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX OPTIMIZE_DEPENDENCIES ON)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${arg_LINKS})
  if(arg_TORCH)
    ringtune_use_torch(${name})
  endif()
endfunction()
