halfcheck_library(emulator halfcheck_device halfcheck_formats TBB::tbb)
# A register's bytes are read as several types.
target_compile_options(halfcheck_emulator PRIVATE -fno-strict-aliasing)
