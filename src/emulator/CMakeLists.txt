halfcheck_library(emulator halfcheck_device halfcheck_formats TBB::tbb)
file(GLOB parts CONFIGURE_DEPENDS ptx/*.cpp decode/*.cpp inspect/*.cpp instructions/*.cpp
     partial/*.cpp tensor_core/*.cpp)
target_sources(halfcheck_emulator PRIVATE ${parts})
# A register's bytes are read as several types.
target_compile_options(halfcheck_emulator PRIVATE -fno-strict-aliasing)
