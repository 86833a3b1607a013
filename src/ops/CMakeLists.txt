halfcheck_library(ops halfcheck_inputs halfcheck_judge)
file(GLOB family_sources CONFIGURE_DEPENDS common/*.cpp families/*.cpp)
target_sources(halfcheck_ops PRIVATE ${family_sources})
# A product of two inputs is exact in f64, so fusing it changes no bit of their sum.
set_source_files_properties(common/strip_product.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
