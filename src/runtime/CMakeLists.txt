find_library(HALFCHECK_ZSTD zstd REQUIRED)
find_library(HALFCHECK_LZ4 lz4 REQUIRED)
halfcheck_library(runtime halfcheck_emulator halfcheck_toolchain ${HALFCHECK_ZSTD} ${HALFCHECK_LZ4})
target_link_libraries(halfcheck_runtime PRIVATE halfcheck_cuda_headers nlohmann_json::nlohmann_json)

include(${PROJECT_SOURCE_DIR}/cmake/stand_ins.cmake)
add_subdirectory(driver)
add_subdirectory(cudart)
add_subdirectory(loader)
