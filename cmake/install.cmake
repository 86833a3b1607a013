# docs/install.md shows the layout. Every path in it is relative, so a package runs from anywhere.
set(program_folder lib/halfcheck)
set(data_folder share/halfcheck)

# The program finds its libraries and adapters beside itself, in the build folder too.
set_target_properties(halfcheck PROPERTIES
  INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/scripts ${PROJECT_BINARY_DIR}/adapters SYMBOLIC)

install(TARGETS halfcheck RUNTIME_DEPENDENCY_SET libraries DESTINATION ${program_folder}
  COMPONENT program)
install(TARGETS stand_in_driver stand_in_runtime halfcheck_loader RUNTIME_DEPENDENCY_SET libraries
  LIBRARY DESTINATION ${program_folder}/cuda COMPONENT program)
# The system's C and C++ runtimes stay its own, since the GPU driver is loaded beside them.
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION ${program_folder}/lib COMPONENT program
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|cuda)\\.so"
  POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(stdc\\+\\+|gcc_s)\\.so")

function(install_link folder name target)
  set(link ${PROJECT_BINARY_DIR}/CMakeFiles/links/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/CMakeFiles/links)
  file(CREATE_LINK ${target} ${link} SYMBOLIC)
  install(FILES ${link} DESTINATION ${folder})
endfunction()
install_link(bin halfcheck ../${program_folder}/halfcheck)
install_link(${program_folder} adapters ../../${data_folder}/scripts)

# As in the checkout, so that the manual's paths and links hold.
install(DIRECTORY configs docs kernels DESTINATION ${data_folder} PATTERN __pycache__ EXCLUDE)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${data_folder})
install(FILES scripts/halfcheck_exec.py scripts/torch_ops.py scripts/torch_quantized.py
        DESTINATION ${data_folder}/scripts)
install(DIRECTORY scripts/startup DESTINATION ${data_folder}/scripts PATTERN __pycache__ EXCLUDE)
install(PROGRAMS scripts/torch_adapter.py scripts/pytorch_faults.py
  DESTINATION ${data_folder}/scripts)

install(FILES scripts/completion/halfcheck.bash DESTINATION share/bash-completion/completions
  RENAME halfcheck)
install(FILES scripts/completion/_halfcheck DESTINATION share/zsh/vendor-completions)
install(FILES scripts/completion/halfcheck.fish DESTINATION share/fish/vendor_completions.d)

# The licences of what is bundled or compiled in, as Debian has them. Packages are made there.
install(FILES LICENSE DESTINATION share/doc/halfcheck RENAME copyright)
foreach(library IN ITEMS libcli11 libfmt libhwy liblz4 libpugixml librandom123 libtbb libzstd nlohmann-json3)
  file(REAL_PATH /usr/share/doc/${library}-dev/copyright licence)
  install(FILES ${licence} DESTINATION share/doc/halfcheck/licences RENAME ${library} OPTIONAL)
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION share/doc/halfcheck/licences OPTIONAL)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME halfcheck-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The halfcheck authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "checks reduced-precision GPU kernels against f64 references")
set(CPACK_PACKAGE_DESCRIPTION "There is no tolerance to tune. Without a GPU, it emulates the PTX.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
