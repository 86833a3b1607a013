halfcheck_library(inputs halfcheck_formats)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
target_include_directories(halfcheck_inputs SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
