#include "spec/spec.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "device/architectures.hpp"
#include "judge/judgement.hpp"
#include "spec/declaration.hpp"
#include "subjects/command_subject.hpp"
#include "support/json_input.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// Calls read(value) if the key is there, and puts the value's place on any error.
template <class Read>
void if_given(const JsonInput& object, const std::string& key, Read read) {
  if (const std::optional<JsonInput> value = object.find(key)) value->locate([&] { read(*value); });
}

std::vector<JsonInput> nonempty_items(const JsonInput& array) {
  std::vector<JsonInput> items = array.items();
  if (items.empty()) array.fail("the list is empty, so nothing would be checked");
  return items;
}

Values read_values(const JsonInput& object, const Op& op) {
  Case trial(op, op.dtypes.front(), "");
  Values values;
  for (const auto& member : object.members()) {
    const Value value = member.second.scalar();
    object.locate([&] { trial.set(member.first, value); });
    values[lowercase(member.first)] = value;
  }
  return values;
}

Tolerance read_tolerance(const JsonInput& object) {
  object.allow_keys({"max_ulp", "rtol", "atol"});
  Tolerance limits;
  if_given(object, "max_ulp", [&](const JsonInput& v) { limits.max_ulp = parse_limit(v.real()); });
  if_given(object, "rtol", [&](const JsonInput& v) { limits.rtol = parse_limit(v.real()); });
  if_given(object, "atol", [&](const JsonInput& v) { limits.atol = parse_limit(v.real()); });
  if (!limits.is_given()) object.fail("give max_ulp, rtol or atol, or leave the tolerance out");
  return limits;
}

KnownFailure read_known_failure(const JsonInput& json, const Op& op) {
  KnownFailure known{(json.is_object() ? json.at("reason") : json).text()};
  if (split(known.reason, '\n').empty()) json.fail("give the reason");
  if (!json.is_object()) return known;
  json.allow_keys({"reason", "cases", "causes", "outputs"});
  if_given(json, "outputs", [&](const JsonInput& list) {
    for (const JsonInput& item : nonempty_items(list))
      known.outputs.push_back(op.output(lowercase(item.text())).name);
  });
  std::vector<std::string> causes;
  for (const auto& [key, list] : {std::pair{"cases", &known.cases}, {"causes", &causes}}) {
    if (!json.find(key)) continue;
    for (const JsonInput& item : nonempty_items(json.at(key)))
      list->push_back(lowercase(item.text()));
  }
  for (const std::string& cause : causes) {
    if (std::ranges::count(known_causes(), cause) == 0)
      json.at("causes").fail(unknown_name("cause", cause, known_causes()));
    known.causes.push_back(*find_cause(cause));
  }
  return known;
}

// The keys that a spec sets for all its checks, and a check for itself.
const std::vector<std::string> shared_keys = {"seed",   "size",      "impl",          "kernel",
                                              "exec",   "contract",  "deterministic", "tolerance",
                                              "cublas", "min_judged"};

void read_shared(const JsonInput& object, const std::filesystem::path& folder, Check& check) {
  const auto is_given = [&](const char* key) { return object.find(key).has_value(); };
  if (std::ranges::count_if(std::array{"impl", "kernel", "exec"}, is_given) > 1) {
    object.fail("give only one of impl, kernel and exec");
  }
  if_given(object, "seed", [&](const JsonInput& v) { check.seed = parse_seed(v.integer()); });
  if_given(object, "size", [&](const JsonInput& v) { check.size = parse_size(v.text()); });
  if_given(object, "deterministic",
           [&](const JsonInput& v) { check.policy.deterministic = v.flag(); });
  if_given(object, "min_judged",
           [&](const JsonInput& v) { check.policy.min_judged = parse_share(v.real()); });
  if_given(object, "impl", [&](const JsonInput& v) { check.subject = parse_impl(v.text()); });
  if_given(object, "kernel", [&](const JsonInput& v) {
    check.subject = {SubjectChoice::Kind::kernel, (folder / v.text()).lexically_normal()};
  });
  if_given(object, "exec",
           [&](const JsonInput& v) { check.subject = parse_exec(v.text(), folder); });
  if_given(object, "contract", [&](const JsonInput& choices) {
    for (const auto& [name, value] : choices.members())
      check.contract.declare(name, value.scalar());
  });
  if_given(object, "cublas", [&](const JsonInput& options) {
    for (const auto& [name, value] : options.members()) check.cublas.set(name, value.scalar());
  });
  if_given(object, "tolerance",
           [&](const JsonInput& v) { check.contract.tolerance = read_tolerance(v); });
}

void refuse_idle_options(const JsonInput& object, const std::vector<Check>& checks) {
  if_given(object, "cublas", [&](const JsonInput&) {
    if (!uses_cublas(checks)) throw InputError(R"(these options need "impl": "cublas")");
  });
}

Check read_check(const JsonInput& object, const std::filesystem::path& folder,
                 const KnownOps& known, Check check) {
  object.allow_keys(joined({"op", "dtypes", "shapes", "attrs", "known_failure"}, shared_keys));
  read_shared(object, folder, check);
  refuse_idle_options(object, {check});
  check.place = object.place();
  const JsonInput op = object.at("op");
  check.op = op.locate([&] { return &known.find(op.text()); });
  if_given(object, "dtypes", [&](const JsonInput& list) {
    for (const JsonInput& item : nonempty_items(list)) {
      check.dtypes.push_back(item.locate([&] { return parse_tested_dtype(item.text()); }));
    }
  });
  if_given(object, "shapes", [&](const JsonInput& list) {
    for (const JsonInput& item : nonempty_items(list))
      check.shapes.push_back(read_values(item, *check.op));
  });
  if_given(object, "known_failure", [&](const JsonInput& v) {
    check.policy.known_failure = read_known_failure(v, *check.op);
  });
  if_given(object, "attrs",
           [&](const JsonInput& v) { check.attributes = read_values(v, *check.op); });
  return check;
}

}  // namespace

Spec read_spec(const std::filesystem::path& path, KnownOps& known) {
  const JsonInput root = JsonInput::read_file(path);
  if (root.find("source"))
    root.fail("this is a kernel manifest, not a spec; pass it with --kernel");
  root.allow_keys(joined({"checks", "ops", "backend", "arch", "$schema"}, shared_keys));
  if (root.find("ops")) declare_ops(root, path, known);
  Spec spec{.path = path};
  if_given(root, "backend", [&](const JsonInput& v) { spec.backend = parse_backend(v.text()); });
  if_given(root, "arch", [&](const JsonInput& v) { spec.arch = parse_arch(to_text(v.scalar())); });
  Check defaults;
  read_shared(root, path.parent_path(), defaults);
  std::size_t shapes = 0;  // Each becomes tens of cases, which are all planned before any runs.
  for (const JsonInput& item : nonempty_items(root.at("checks"))) {
    spec.checks.push_back(read_check(item, path.parent_path(), known, defaults));
    shapes += std::max<std::size_t>(spec.checks.back().shapes.size(), 1);
    if (shapes > 10'000) root.fail("past the limit of 10,000 checks and shapes; split the spec");
  }
  refuse_idle_options(root, spec.checks);
  return spec;
}

bool uses_cublas(const std::vector<Check>& checks) {
  return std::ranges::any_of(checks,
                             [](const Check& check) { return check.subject.is_impl("cublas"); });
}

DType parse_tested_dtype(std::string_view text) {
  const DType dtype = parse_dtype(text);
  format_of(dtype);  // Refuses f64, integers and bool.
  return dtype;
}

Size parse_size(std::string_view text) {
  return static_cast<Size>(index_among("size", text, {"smoke", "standard", "full"}));
}

std::string parse_backend(std::string_view text) {
  index_among("backend", text, {"auto", "cuda", "emulator"});
  return lowercase(text);
}

int parse_arch(std::string_view text) {
  const std::string name =
      lowercase(text).starts_with("sm") ? std::string(text) : "sm_" + std::string(text);
  return architectures.at(index_among("architecture", name, architecture_names())).number;
}

SubjectChoice parse_impl(std::string_view text) {
  index_among("implementation", text, {"builtin", "cublas", "host"});
  return {SubjectChoice::Kind::impl, lowercase(text)};
}

SubjectChoice parse_exec(const std::string& command, const std::filesystem::path& folder) {
  return {SubjectChoice::Kind::exec, command_in(folder, command)};
}

std::uint64_t parse_seed(const Value& value) {
  if (to_integer(value) < 0) throw InputError("a seed cannot be negative");
  return to_integer(value);
}

double parse_limit(const Value& value) {
  const double limit = to_real(value);
  if (!std::isfinite(limit) || limit < 0)
    throw InputError("a tolerance must be finite and not negative");
  return limit;
}

double parse_share(const Value& value) {
  const double share = to_real(value);
  if (std::isnan(share) || share < 0 || share > 1) throw InputError("give a share from 0 to 1");
  return share;
}

}  // namespace halfcheck
