#pragma once

#include "report/html.hpp"
#include "results/results.hpp"

// Figures in inline SVG. Each is empty where there is nothing to draw.
namespace halfcheck {

Html ulp_histogram(const Histogram& histogram);
Html error_against_input(const OpResult& result);
Html error_against_length(const OpResult& result);
Html map_of_wrong_elements(const WrongMap& map, const std::string& output);

}  // namespace halfcheck
