# Finds nvcc and the CUDA headers. Nothing links against CUDA, so CMake's CUDA language stays off.
option(HALFCHECK_CUBINS "Embed machine code for each architecture beside the PTX" OFF)

# scripts/setup fills .tools/cuda only on a machine that has no toolkit.
find_program(HALFCHECK_NVCC nvcc REQUIRED
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS ${PROJECT_SOURCE_DIR}/.tools/cuda/nvidia/cu13 /usr/local/cuda
  PATH_SUFFIXES bin)

file(REAL_PATH ${HALFCHECK_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_path(HALFCHECK_CUDA_INCLUDE cublas_api.h REQUIRED NO_CACHE
  HINTS ${toolkit}/include ${toolkit}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)

add_library(halfcheck_cuda_headers INTERFACE)
target_include_directories(halfcheck_cuda_headers SYSTEM INTERFACE ${HALFCHECK_CUDA_INCLUDE})
