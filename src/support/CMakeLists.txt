halfcheck_library(support fmt::fmt nlohmann_json::nlohmann_json TBB::tbb)
