# Every manifest at the top of kernels/ is compiled and embedded.
set(kernels ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB manifests CONFIGURE_DEPENDS RELATIVE ${kernels} ${kernels}/*.json)
file(GLOB kernel_files CONFIGURE_DEPENDS ${kernels}/*.cu ${kernels}/common/*)

add_executable(halfcheck_bundle bundle_main.cpp)
target_link_libraries(halfcheck_bundle PRIVATE halfcheck_manifest)

# These steps run often, but the tool's own cache starts nvcc only for code that has changed.
set(bundles)
foreach(manifest IN LISTS manifests)
  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/${manifest}.bundle)
  list(APPEND bundles ${bundle})
  add_custom_command(OUTPUT ${bundle}
    COMMAND ${CMAKE_COMMAND} -E env HALFCHECK_NVCC=${HALFCHECK_NVCC}
            $<TARGET_FILE:halfcheck_bundle> ${manifest} ${bundle}
            $<IF:$<BOOL:${HALFCHECK_CUBINS}>,cubin,ptx> ${PROJECT_BINARY_DIR}/kernel-cache
    DEPENDS halfcheck_bundle ${kernels}/${manifest} ${kernel_files}
    WORKING_DIRECTORY ${kernels}
    COMMENT "Compiling kernels/${manifest}"
    VERBATIM)
endforeach()

set(archive ${CMAKE_CURRENT_BINARY_DIR}/kernels.archive)
add_custom_command(OUTPUT ${archive}
  COMMAND ${CMAKE_COMMAND} -E cat ${bundles} > ${archive}
  DEPENDS ${bundles}
  VERBATIM)

add_library(halfcheck_builtin STATIC builtin_subject.cpp ${archive})
target_link_libraries(halfcheck_builtin PUBLIC halfcheck_subjects)
target_compile_definitions(halfcheck_builtin PRIVATE HALFCHECK_KERNEL_ARCHIVE="${archive}")
set_source_files_properties(builtin_subject.cpp PROPERTIES OBJECT_DEPENDS ${archive})
