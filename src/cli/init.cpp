#include <fmt/core.h>

#include "cli/kernel_commands.hpp"
#include "draft/draft.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {

Exit init_command(const InitOptions& options, const Selection& flags) {
  if (flags.ops.size() != 1) throw InputError("init needs one --op; halfcheck list shows them");
  const std::filesystem::path out = options.out.empty() ? "-" : options.out;
  std::error_code unreadable;
  if (out != "-" && exists(symlink_status(out, unreadable))) {
    throw InputError(out.string() + " exists, and init overwrites nothing");
  }
  DraftRequest request{.source = {.file = options.source,
                                  .include_paths = options.include_paths,
                                  .permissive = true},
                       .compile_commands = options.compile_commands,
                       .op = flags.ops.front(),
                       .known_ops = flags.known_ops,
                       .entry = options.entry,
                       .dtypes = flags.dtypes,
                       .folder = absolute(out).parent_path()};
  if (!is_regular_file(options.source, unreadable))
    throw InputError("there is no file " + options.source.string());
  if (request.source.is_ptx() || options.source.extension() == ".py") {
    throw InputError("init reads CUDA C++; give a Triton kernel's wrapper to --exec");
  }
  for (const DType dtype : flags.dtypes) Case(*request.op, dtype, "").validate();
  for (const std::string& define : options.defines) {
    const std::size_t equals = define.find('=');
    request.source.defines[define.substr(0, equals)] =
        equals == std::string::npos ? "1" : define.substr(equals + 1);
  }

  const Draft draft = draft_manifest(request);
  OutputFile file(out);
  file.write(draft.manifest);
  file.commit();
  fmt::print(stderr, "Check these guesses, since a wrong one fails a sound kernel:\n");
  for (const std::string& guess : draft.guesses) fmt::print(stderr, "  - {}\n", with_margin(guess));
  fmt::print(stderr, "{}\n", with_margin(draft.outcome));
  return Exit::passed;
}

}  // namespace halfcheck
