halfcheck_library(ops halfcheck_inputs halfcheck_judge)
file(GLOB family_sources CONFIGURE_DEPENDS common/*.cpp families/*.cpp)
target_sources(halfcheck_ops PRIVATE ${family_sources})
