#include <fmt/format.h>

#include <algorithm>

#include "cli/kernel_commands.hpp"
#include "cli/reporter.hpp"
#include "cli/workbench.hpp"
#include "ops/case_file.hpp"
#include "ops/signature.hpp"
#include "run/memory.hpp"
#include "subjects/kernel/kernel_library.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

using Metadata = std::map<std::string, std::string>;

// Removes a key, in any letter case, and gives its text.
std::optional<std::string> take(Metadata& metadata, const std::string& key) {
  const auto found = std::ranges::find_if(
      metadata, [&](const auto& entry) { return lowercase(entry.first) == key; });
  if (found == metadata.end()) return std::nullopt;
  return metadata.extract(found).mapped();
}

// Flags supply what the file lacks. They never contradict it.
template <class T>
std::optional<T> agreed(const std::string& what, std::optional<T> stored,
                        const std::vector<T>& flags) {
  if (flags.size() > 1) throw InputError("launch takes one --" + what);
  if (flags.empty()) return stored;
  if (stored && stored != flags.front()) {
    throw InputError(fmt::format("its metadata gives another {0} than --{0} does", what));
  }
  return flags.front();
}

Values stated_attributes(Metadata& metadata, const Op& op, const Values& flags) {
  Values stated;
  if (const auto text = take(metadata, "attrs"); text && !text->empty()) {
    for (const auto& [name, value] : JsonInput::parse(*text, "attrs").members())
      stated[name] = value.scalar();
  }
  for (const Attribute& attribute : op.attributes) {
    if (const auto text = take(metadata, attribute.name))
      stated.emplace(attribute.name, parse_value(*text));
  }
  for (const auto& [name, value] : flags) {
    const Value& held = stated.emplace(name, value).first->second;
    if (to_text(held) == to_text(value)) continue;
    throw InputError(fmt::format("its metadata says {}={}, but --attr says {}", name, to_text(held),
                                 to_text(value)));
  }
  return stated;
}

const Manifest& chosen_manifest(const std::vector<Manifest>& manifests,
                                std::optional<const Op*> op) {
  if (!op && manifests.size() > 1) throw InputError("the manifest has several ops; give --op");
  const auto found = std::ranges::find(manifests, op.value_or(manifests.front().op), &Manifest::op);
  if (found != manifests.end()) return *found;
  throw InputError("the manifest does not name the op " + (*op)->name);
}

DType evident_dtype(const Manifest& manifest, const Tensors& tensors) {
  for (const Operand& input : manifest.op->inputs) {
    const auto found = tensors.find(input.name);
    if (input.has_role(Role::value) && found != tensors.end()) return found->second.dtype();
  }
  if (manifest.dtypes.size() == 1) return manifest.dtypes.front();
  throw InputError("neither its metadata nor its tensors show the dtype; give --dtype");
}

// Leaves the user's own notes in the metadata.
Problem posed_problem(TensorFile& file, const std::vector<Manifest>& manifests,
                      const Selection& flags) {
  const auto op_text = take(file.metadata, "op");
  const auto dtype_text = take(file.metadata, "dtype");
  const Manifest& manifest = chosen_manifest(
      manifests,
      agreed("op", op_text ? std::optional(&flags.known_ops.find(*op_text)) : std::nullopt,
             flags.ops));
  const std::optional<DType> stated = agreed(
      "dtype", dtype_text ? std::optional(parse_dtype(*dtype_text)) : std::nullopt, flags.dtypes);
  const DType dtype = stated ? *stated : evident_dtype(manifest, file.tensors);
  if (std::ranges::count(manifest.dtypes, dtype) == 0) {
    throw InputError("the manifest's 'dtypes' does not list " + name_of(dtype));
  }
  for (const Operand& output : manifest.op->outputs) {
    file.tensors.erase(stored_name(*manifest.op, output.name));
    file.opaque.erase(stored_name(*manifest.op, output.name));
  }
  file.require_known_dtypes();
  return infer_problem(*manifest.op, dtype,
                       stated_attributes(file.metadata, *manifest.op, flags.attributes),
                       file.tensors);
}

void launch_op(const LaunchOptions& options, const Selection& flags, Workbench& bench) {
  const std::vector<Manifest> manifests =
      read_manifests(options.manifest, JsonInput::read_file, flags.known_ops);
  TensorFile file = read_safetensors(options.in);
  const Problem problem = [&] {
    try {
      return posed_problem(file, manifests, flags);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {:.600}", options.in.string(), error.what()));
    }
  }();
  if (const auto excess = too_big_for_memory(problem))
    throw InputError(options.in.string() + ": " + *excess);
  const Tensors results = open_kernels(options.manifest, manifests, bench.device())
                              ->run(problem, flags.seed.value_or(1));
  write_case_file(options.out, problem, results, file.metadata);
}

void launch_plain(const LaunchOptions& options, const Selection& flags, Workbench& bench) {
  if (!flags.ops.empty()) throw InputError("--op does not go with a manifest that has 'outputs'");
  TensorFile file = read_safetensors(options.in);
  const Manifest manifest = read_manifest_for(
      options.manifest, {file.tensors, agreed<DType>("dtype", {}, flags.dtypes), flags.attributes});
  const auto library = open_kernels(options.manifest, {manifest}, bench.device());
  for (const auto& [name, tensor] : library->run(file.tensors, flags.seed.value_or(1))) {
    file.tensors[name] = tensor;
  }
  write_safetensors(options.out, file);
}

void refuse_to_lose(const std::filesystem::path& out) try {
  std::error_code absent;
  const WriteTarget target(out);
  if (!target.is_stream && exists(target.path, absent) && !is_empty(target.path, absent))
    read_safetensors(target.path);
} catch (const InputError&) {
  throw InputError("--out will not replace " + out.string() + ", as it is not a safetensors file");
}

}  // namespace

Exit launch_command(const LaunchOptions& options, const Selection& flags,
                    const DeviceOptions& device) try {
  refuse_to_lose(options.out);
  Workbench bench(device);
  const bool has_outputs = JsonInput::read_file(options.manifest).find("outputs").has_value();
  (has_outputs ? launch_plain : launch_op)(options, flags, bench);
  return Exit::passed;
} catch (const KernelFault& fault) {
  complain(fmt::format("the kernel failed ({}): {}", name_of(fault.cause), fault.what()));
  return Exit::failed;
} catch (const Unsupported& reason) {
  throw InputError(options.in.string() + ": " + reason.what());
} catch (const Refusal& reason) {
  throw InputError(options.in.string() + ": " + reason.what());
}

}  // namespace halfcheck
