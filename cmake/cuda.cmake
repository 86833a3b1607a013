# Finds nvcc and the CUDA headers. Nothing links against CUDA, so CMake's CUDA language stays off.
option(HALFCHECK_CUBINS "Embed machine code for each architecture beside the PTX" OFF)

# scripts/setup fills .tools/cuda only on a machine that has no toolkit.
find_program(HALFCHECK_NVCC nvcc REQUIRED
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS ${PROJECT_SOURCE_DIR}/.tools/cuda/nvidia/cu13 /usr/local/cuda
  PATH_SUFFIXES bin)

# The nvcc on PATH may be a wrapper, so it is asked where its toolkit is.
execute_process(COMMAND ${HALFCHECK_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE nvcc_steps)
string(REGEX MATCH "_HERE_=([^\n]*)" nvcc_folder "${nvcc_steps}")
cmake_path(GET CMAKE_MATCH_1 PARENT_PATH HALFCHECK_TOOLKIT)
find_path(HALFCHECK_CUDA_INCLUDE cublas_api.h REQUIRED NO_CACHE
  HINTS ${HALFCHECK_TOOLKIT}/include
        ${HALFCHECK_TOOLKIT}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)

file(STRINGS ${HALFCHECK_CUDA_INCLUDE}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
math(EXPR HALFCHECK_CUDA_MAJOR "${cuda_version} / 1000")
set(HALFCHECK_CUDART_DEFINITION HALFCHECK_CUDART="libcudart.so.${HALFCHECK_CUDA_MAJOR}")

add_library(halfcheck_cuda_headers INTERFACE)
target_include_directories(halfcheck_cuda_headers SYSTEM INTERFACE ${HALFCHECK_CUDA_INCLUDE})
