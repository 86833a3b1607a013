#include "support/json_input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Json = nlohmann::json;

// A first pass that refuses what the library would take silently: a repeated key, whose first
// value would be lost, and nesting deep enough to exhaust the stack later.
class StructureCheck : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (open_.back().insert(name).second) return true;
    throw InputError(fmt::format("the key '{:.80}' appears twice in one object", name));
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();
    throw InputError(fmt::format("not JSON in UTF-8: {:.300}", what.substr(what.find("] ") + 2)));
  }

 private:
  bool enter() {
    constexpr std::size_t deepest = 64;
    if (open_.size() == deepest) throw InputError("nested more than 64 levels deep");
    open_.emplace_back();
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> open_;
};

}  // namespace

struct JsonInput::Document {
  std::string source_name;
  Json root;
};

JsonInput::JsonInput(std::shared_ptr<const Document> document, const Json* node, std::string path)
    : document_(std::move(document)), node_(node), path_(std::move(path)) {}

JsonInput JsonInput::read_file(const std::filesystem::path& path) {
  constexpr std::size_t largest = 16 << 20;
  return parse(read_text_file(path, largest), path.string());
}

JsonInput JsonInput::parse(std::string_view text, std::string source_name) {
  try {
    StructureCheck check;
    Json::sax_parse(text, &check);
  } catch (const InputError& error) {
    throw InputError(source_name + ": " + error.what());
  }
  auto document = std::make_shared<Document>(Document{std::move(source_name), Json::parse(text)});
  return {document, &document->root, ""};
}

void JsonInput::allow_keys(const std::vector<std::string>& known) const {
  require(is_object(), "an object");
  for (const auto& item : node_->items()) {
    if (std::ranges::count(known, item.key()) == 0) fail(unknown_name("key", item.key(), known));
  }
}

JsonInput JsonInput::at(const std::string& key) const {
  std::optional<JsonInput> found = find(key);
  if (!found) fail(fmt::format("the key '{}' is missing", key));
  return *std::move(found);
}

std::optional<JsonInput> JsonInput::find(const std::string& key) const {
  require(is_object(), "an object");
  const auto found = node_->find(key);
  if (found == node_->end()) return std::nullopt;
  return member(key, *found);
}

std::vector<std::pair<std::string, JsonInput>> JsonInput::members() const {
  require(is_object(), "an object");
  std::vector<std::pair<std::string, JsonInput>> all;
  for (const auto& item : node_->items()) {
    all.emplace_back(item.key(), member(item.key(), item.value()));
  }
  return all;
}

std::vector<JsonInput> JsonInput::items() const {
  require(is_array(), "an array");
  std::vector<JsonInput> all;
  for (const Json& item : *node_) {
    all.push_back({document_, &item, fmt::format("{}[{}]", path_, all.size())});
  }
  return all;
}

bool JsonInput::is_object() const { return node_->is_object(); }
bool JsonInput::is_array() const { return node_->is_array(); }
bool JsonInput::is_text() const { return node_->is_string(); }

std::string JsonInput::text() const {
  require(is_text(), "a string");
  return node_->get<std::string>();
}

std::int64_t JsonInput::integer() const {
  require(node_->is_number(), "an integer");
  return locate([&] { return to_integer(scalar()); });
}

double JsonInput::real() const {
  require(node_->is_number(), "a number");
  return node_->get<double>();
}

bool JsonInput::flag() const {
  require(node_->is_boolean(), "true or false");
  return node_->get<bool>();
}

Value JsonInput::scalar() const {
  require(node_->is_primitive(), "a number, string, true, false or null");
  if (node_->is_null()) return {};
  if (node_->is_boolean()) return flag();
  if (is_text()) return text();
  if (node_->is_number_float() || real() >= 0x1p63) return real();
  return node_->get<std::int64_t>();
}

std::string JsonInput::place() const {
  return document_->source_name + (path_.empty() ? "" : ": ") + path_;
}

void JsonInput::fail(const std::string& problem) const {
  throw InputError(place() + ": " + problem);
}

JsonInput JsonInput::member(const std::string& key, const Json& node) const {
  return {document_, &node, path_.empty() ? key : path_ + "." + key};
}

void JsonInput::require(bool holds, std::string_view expected) const {
  if (holds) return;
  const std::string got =
      node_->is_primitive() ? node_->dump() : std::string("an ") + node_->type_name();
  fail(fmt::format("expected {}, got {:.80}", expected, got));
}

}  // namespace halfcheck
