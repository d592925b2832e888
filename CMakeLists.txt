cmake_minimum_required(VERSION 3.20...4.1)
project(bayesmix LANGUAGES CXX)

option(BAYESMIX_STRICT "Treat warnings as errors" OFF)
option(BAYESMIX_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The native core needs the vector types of GCC or Clang.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(core bayesmix/backends/native/core)
set(warnings -Wall -Wextra -Wno-psabi $<$<BOOL:${BAYESMIX_STRICT}>:-Werror>)
if(BAYESMIX_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

set(sources module.cpp bind_graph.cpp ops.cpp graph.cpp gradient.cpp expansion.cpp scalars.cpp tape.cpp
            links.cpp pass.cpp nuts.cpp)
list(TRANSFORM sources PREPEND ${core}/)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_compile_options(_core PRIVATE ${warnings} -fno-math-errno)
target_link_libraries(_core PRIVATE Threads::Threads)

# The same source for each instruction set. On ARM the baseline is NEON.
function(add_kernels name)
  add_library(${name} OBJECT ${core}/kernels.cpp)
  target_compile_definitions(${name} PRIVATE KERNELS=${name}_kernels INSTRUCTION_SET="${name}")
  target_compile_options(${name} PRIVATE ${warnings} -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(_core PRIVATE ${name})
endfunction()

add_kernels(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" BAYESMIX_X86)
if(BAYESMIX_X86)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512dq -mfma -mprefer-vector-width=512)
  target_compile_definitions(_core PRIVATE BAYESMIX_X86)
endif()

install(TARGETS _core LIBRARY DESTINATION bayesmix/backends/native)
