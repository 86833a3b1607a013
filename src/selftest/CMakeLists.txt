halfcheck_library(selftest halfcheck_run)
file(GLOB family_sources CONFIGURE_DEPENDS families/*.cpp)
target_sources(halfcheck_selftest PRIVATE ${family_sources})
