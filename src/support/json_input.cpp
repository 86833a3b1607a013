#include "support/json_input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/memory_limit.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Json = nlohmann::json;

constexpr std::size_t deepest = 64;
constexpr std::size_t most_items = 1'000'000;

void check_depth(std::size_t open) {
  if (open == deepest) throw InputError(fmt::format("nested more than {} levels deep", deepest));
}

// What editors and other dialects allow, if the parser stopped at that after `read` bytes.
std::string_view foreign_syntax(std::string_view text, std::size_t read) {
  if (read == 0 || read > text.size()) return "";
  const std::string_view rest = text.substr(read - 1);
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#'))
    return "a comment, which JSON does not allow";
  const std::size_t before = text.substr(0, read - 1).find_last_not_of(" \t\r\n");
  const bool closes = rest.starts_with(']') || rest.starts_with('}');
  if (closes && before != std::string_view::npos && text[before] == ',')
    return "a trailing comma, which JSON does not allow";
  return "";
}

// By its byte order mark, or the NUL in each of its first two characters.
bool is_utf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         (text.size() >= 4 && (text[0] == 0) == (text[2] == 0) &&
          (text[1] == 0) == (text[3] == 0) && (text[0] == 0) != (text[1] == 0));
}

// Builds the tree, and refuses what the library would take silently: a repeated key, whose first
// value would be lost, and nesting deep enough to exhaust the stack later.
class TreeBuilder final : public Json::json_sax_t {
 public:
  TreeBuilder(std::string_view text, Json& root, std::vector<const Json*>& members)
      : text_(text), slot_(&root), members_(members) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return enter(Json::value_t::object); }
  bool end_object() override { return leave(); }
  bool start_array(std::size_t) override { return enter(Json::value_t::array); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    const auto [member, is_new] = open_.back()->get_ref<Json::object_t&>().try_emplace(name);
    if (!is_new)
      throw InputError(fmt::format("the key '{:.80}' appears twice in one object", name));
    slot_ = &member->second;
    members_.push_back(slot_);
    return true;
  }

  bool parse_error(std::size_t read, const std::string&, const Json::exception& error) override {
    if (const std::string_view found = foreign_syntax(text_, read); !found.empty()) {
      throw InputError(fmt::format("not JSON: line {} has {}",
                                   1 + std::ranges::count(text_.substr(0, read), '\n'), found));
    }
    const std::string_view what = error.what();
    throw InputError(fmt::format("not JSON in UTF-8: {:.300}", what.substr(what.find("] ") + 2)));
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    slot_->swap(value);
    return true;
  }

  bool enter(Json::value_t kind) {
    check_depth(open_.size());
    add(kind);
    open_.push_back(slot_);
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  Json* slot_;
  std::vector<const Json*>& members_;
  std::vector<Json*> open_;
};

// Where the string that opens at `start` closes, or npos.
std::size_t closing_quote(std::string_view text, std::size_t start) {
  std::size_t end = text.find('"', start + 1);
  const auto backslashes = [&] { return end - 1 - text.find_last_not_of('\\', end - 1); };
  while (end != std::string_view::npos && backslashes() % 2 == 1) end = text.find('"', end + 1);
  return end;
}

// Looks at punctuation alone, so that a large text is refused before time and memory go into it.
void check_outline(std::string_view text) {
  // What the tree allocates, with the allocator's own overhead.
  constexpr std::size_t per_item = 2 * sizeof(Json);
  constexpr std::size_t per_string_or_container = 96;
  std::size_t bytes = 2 * text.size();
  std::vector<std::size_t> commas;  // In each open array or object.
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      i = closing_quote(text, i);
      if (i == std::string_view::npos) throw InputError("cut short: it ends inside a string");
      bytes += per_string_or_container;
    } else if (c == '[' || c == '{') {
      check_depth(commas.size());
      commas.push_back(0);
      bytes += per_string_or_container;
    } else if ((c == ']' || c == '}') && !commas.empty()) {
      commas.pop_back();
    } else if (c == ',' && !commas.empty()) {
      if (++commas.back() == most_items)
        throw InputError("an array or object is past the limit of 1,000,000 items");
      bytes += per_item;
    }
  }
  if (!commas.empty()) throw InputError("cut short: it ends inside an array or object");
  if (const auto shortfall = memory_shortfall(static_cast<double>(bytes)))
    throw InputError("reading it " + *shortfall);
}

}  // namespace

struct JsonInput::Document {
  std::string source_name;
  Json root;
  std::vector<const Json*> members;  // Of every object, in the order of the text.
};

JsonInput::JsonInput(std::shared_ptr<const Document> document, const Json* node, std::string path)
    : document_(std::move(document)), node_(node), path_(std::move(path)) {}

JsonInput JsonInput::read_file(const std::filesystem::path& path) {
  constexpr std::size_t largest = 16 << 20;
  return parse(read_text_file(path, largest), path.string());
}

JsonInput JsonInput::parse(std::string_view text, std::string source_name) {
  auto document = std::make_shared<Document>(Document{std::move(source_name)});
  try {
    if (is_utf16(text)) throw InputError("not JSON in UTF-8: it is UTF-16; save it as UTF-8");
    // A shorter text is within the limits, and the parser says better where it goes wrong.
    if (text.size() > most_items) check_outline(text);
    TreeBuilder builder(text, document->root, document->members);
    Json::sax_parse(text, &builder);
  } catch (const InputError& error) {
    throw InputError(document->source_name + ": " + error.what());
  }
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

std::vector<std::pair<std::string, JsonInput>> JsonInput::members_as_written() const {
  require(is_object(), "an object");
  std::map<const Json*, std::string> keys;
  for (const auto& item : node_->items()) keys[&item.value()] = item.key();
  std::vector<std::pair<std::string, JsonInput>> all;
  for (const Json* node : document_->members) {
    if (const auto key = keys.find(node); key != keys.end())
      all.emplace_back(key->second, member(key->second, *node));
  }
  return all;
}

std::vector<JsonInput> JsonInput::items() const {
  require(is_array(), "an array");
  std::vector<JsonInput> all;
  all.reserve(node_->size());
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
  throw InputError(printable(place() + ": " + problem));  // A NUL would end the message.
}

JsonInput JsonInput::member(const std::string& key, const Json& node) const {
  // Every value below holds a copy of this path.
  constexpr std::size_t longest = 200;
  const std::string name = key.size() <= longest ? key : fmt::format("{:.40}...", key);
  return {document_, &node, path_.empty() ? name : path_ + "." + name};
}

void JsonInput::require(bool holds, std::string_view expected) const {
  if (holds) return;
  const std::string got =
      node_->is_primitive() ? node_->dump() : std::string("an ") + node_->type_name();
  fail(fmt::format("expected {}, got {:.80}", expected, got));
}

}  // namespace halfcheck
