#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/errors.hpp"
#include "support/value.hpp"

namespace halfcheck {

// A value in a JSON document that a user wrote. Every mistake becomes an InputError that names the
// file and the place: "spec.json: checks[1].op: ...".
class JsonInput {
 public:
  static JsonInput read_file(const std::filesystem::path& path);
  static JsonInput parse(std::string_view text, std::string source_name);

  // Refuses any other key, naming the nearest known one.
  void allow_keys(const std::vector<std::string>& known) const;
  JsonInput at(const std::string& key) const;
  std::optional<JsonInput> find(const std::string& key) const;
  std::vector<std::pair<std::string, JsonInput>> members() const;
  // members() sorts by key. This keeps the order of the text, and takes a pass over the document.
  std::vector<std::pair<std::string, JsonInput>> members_as_written() const;
  std::vector<JsonInput> items() const;

  bool is_object() const;
  bool is_array() const;
  bool is_text() const;
  std::string text() const;
  std::int64_t integer() const;
  double real() const;
  bool flag() const;
  Value scalar() const;

  // "spec.json: checks[1].op"
  std::string place() const;
  [[noreturn]] void fail(const std::string& problem) const;

  // Runs `read`, and puts this place in front of any InputError that it throws.
  template <class Read>
  decltype(auto) locate(Read read) const {
    try {
      return read();
    } catch (const InputError& error) {
      if (std::string_view(error.what()).starts_with(place())) throw;
      fail(error.what());
    }
  }

 private:
  struct Document;
  JsonInput(std::shared_ptr<const Document> document, const nlohmann::json* node, std::string path);
  JsonInput member(const std::string& key, const nlohmann::json& node) const;
  void require(bool holds, std::string_view expected) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* node_;
  std::string path_;
};

}  // namespace halfcheck
