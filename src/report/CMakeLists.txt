find_package(pugixml REQUIRED)

halfcheck_library(report halfcheck_results)
target_link_libraries(halfcheck_report PRIVATE pugixml::pugixml)

# The page's style sheet becomes a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html_report.css)
file(READ html_report.css style)
file(CONFIGURE OUTPUT html_report_css.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)
target_include_directories(halfcheck_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
