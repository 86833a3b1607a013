# The stand-in CUDA libraries export every call that the toolkit's headers declare, so that any
# program loads. Those that we have not written report their name and fail.

# Writes API_rest.cpp, API_versions.inc and API_errors.inc into the current build folder.
function(write_api_tables api prefix report_function error_prefix)
  set(name "${prefix}[A-Z][A-Za-z0-9_]*")
  set(symbols "")
  set(per_thread __cudaLaunchKernel_ptsz)
  list(FILTER per_thread INCLUDE REGEX "^${name}$")
  foreach(header IN LISTS ARGN)
    file(STRINGS ${HALFCHECK_CUDA_INCLUDE}/${header} lines REGEX "API +${name}|#define +${name} |${error_prefix}[A-Za-z0-9_]* += ")
    foreach(line IN LISTS lines)
      if(line MATCHES "#define +(${name}) +([A-Z_]*_(PT[DS][SZ])\\()?(${name})")
        set(call ${CMAKE_MATCH_1})
        set(symbol ${CMAKE_MATCH_4})
        string(TOLOWER "${CMAKE_MATCH_3}" suffix)
        list(APPEND symbols ${symbol})
        if(suffix)
          list(APPEND per_thread ${symbol}_${suffix})
        endif()
        string(APPEND versions "HALFCHECK_VERSION_OF(${call}, ${symbol})\n")
      elseif(line MATCHES "CUDA(RT)?API +(${name}) *\\(")
        list(APPEND symbols ${CMAKE_MATCH_2})
      elseif(line MATCHES "^ *(${error_prefix}[A-Za-z0-9_]*) += ")
        string(APPEND errors "HALFCHECK_ERROR(${CMAKE_MATCH_1})\n")
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES symbols)
  list(REMOVE_DUPLICATES per_thread)
  list(REMOVE_ITEM symbols "" ${per_thread})

  set(rest "extern \"C\" {\nint ${report_function}(const char*);\n")
  foreach(symbol IN LISTS symbols)
    string(APPEND rest "[[gnu::weak]] int ${symbol}() { return ${report_function}(\"${symbol}\"); }\n")
  endforeach()
  # All work is done at once, so a thread's own default stream is no different.
  foreach(alias IN LISTS per_thread)
    string(REGEX REPLACE "_pt..$" "" symbol ${alias})
    string(APPEND rest "asm(\".pushsection .text; .globl ${alias}; .type ${alias}, @function; ${alias}: jmp ${symbol}@PLT; .popsection\");\n")
  endforeach()
  file(CONFIGURE OUTPUT ${api}_rest.cpp CONTENT "@rest@}\n" @ONLY)
  file(CONFIGURE OUTPUT ${api}_versions.inc CONTENT "@versions@" @ONLY)
  file(CONFIGURE OUTPUT ${api}_errors.inc CONTENT "@errors@" @ONLY)
endfunction()

# Gives a shared library the real one's file name and symbol version, and hides all else in it.
function(make_stand_in target name soversion symbol_version folder)
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT
    "${symbol_version} { global: cu*; __cuda*; halfcheck_*; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
    LIBRARY_OUTPUT_DIRECTORY ${folder}
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
