#pragma once

#include <map>
#include <string>
#include <string_view>

// Named blobs in one string: a cache entry, or the embedded kernels. Archives that are joined end
// to end form an archive.
namespace halfcheck {

using Archive = std::map<std::string_view, std::string_view>;

void append_record(std::string& archive, std::string_view name, std::string_view contents);

// Views into `bytes`, whose contents it does not touch. Empty if they are damaged.
Archive read_archive(std::string_view bytes);

}  // namespace halfcheck
