// The only file that sees CLI11, which is slow to compile.
#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/completion.hpp"
#include "cli/kernel_commands.hpp"
#include "cli/report_files.hpp"
#include "cli/reporter.hpp"
#include "device/architectures.hpp"
#include "spec/declaration.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Take = std::function<void(const std::string&)>;

constexpr const char* exit_codes =
    "Exit codes: 0 passed; 1 a kernel is wrong; 2 bad flag, spec or file; 3 could not run;\n"
    "4 too little was judged, or nothing of an op, dtype, check, shape or case that was named.";

// An option with one value, whose errors carry its name.
CLI::Option* add(CLI::App& app, const std::string& name, const std::string& value_name,
                 const std::string& help, const Take& take) {
  const auto take_all = [=](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) {
        if (value.empty()) throw InputError("the value is empty");
        take(value);
      }
    } catch (const InputError& error) {
      throw InputError(name + ": " + error.what());
    }
    return true;
  };
  return app.add_option(name, CLI::callback_t(take_all), help)->type_name(value_name);
}

// Takes a list with commas, and may be repeated.
CLI::Option* add_list(CLI::App& app, const std::string& name, const std::string& help,
                      const Take& take) {
  const auto take_each = [=](const std::string& list) {
    if (split(list, ',').empty()) throw InputError("the list is empty");
    for (const std::string& item : split(list, ',')) take(item);
  };
  return add(app, name, "A,B", help, take_each)->take_all();
}

void add_value(const std::string& name, const Value& value, Values& into) {
  if (!into.emplace(name, value).second) throw InputError(name + " is given twice");
}

void add_values(const std::string& text, Values& into) {
  const auto settings = parse_settings(text);
  if (settings.empty()) throw InputError("the list is empty");
  for (const auto& [name, value] : settings) add_value(name, parse_value(value), into);
}

// Options are read in the order that they were added, and later ones may name these ops.
void add_declarations(CLI::App& app, KnownOps& into) {
  add(app, "--ops", "SPEC.json", "Know the ops that this file declares, but run none of its checks",
      [&](const std::string& v) { declare_ops(JsonInput::read_file(v), v, into); })
      ->take_all();
}

void add_ops(CLI::App& app, Selection& into) {
  add_declarations(app, into.known_ops);
  add_list(app, "--op", "Ops to check",
           [&](const std::string& v) { into.ops.push_back(&into.known_ops.find(v)); });
  add_list(app, "--dtype", "Dtypes to check: f16, bf16, f32, e4m3, ...",
           [&](const std::string& v) { into.dtypes.push_back(parse_tested_dtype(v)); });
}

void add_ops_and_seed(CLI::App& app, Selection& into) {
  add_ops(app, into);
  add(app, "--seed", "N", "Seed of the inputs (default 1)",
      [&](const std::string& v) { into.seed = parse_seed(parse_value(v)); });
}

void add_selection(CLI::App& app, Selection& into) {
  add_ops_and_seed(app, into);
  add(app, "--size", "smoke|standard|full", "How many cases, and how large (default standard)",
      [&](const std::string& v) { into.size = parse_size(v); });
  auto* shape =
      add(app, "--shape", "rows=8,cols=4097", "Run the cases at this shape; may be repeated",
          [&](const std::string& v) { add_values(v, into.shapes.emplace_back()); })
          ->take_all();
  auto* attr = add(app, "--attr", "mode=sum", "Run the cases with these attributes",
                   [&](const std::string& v) { add_values(v, into.attributes); })
                   ->take_all();
  add(app, "--case", "ID", "Run just this case; may be repeated",
      [&](const std::string& v) { into.cases.push_back(Case::parse(v, into.known_ops)); })
      ->take_all()
      ->excludes(shape, attr);
}

void add_subject(CLI::App& app, std::optional<SubjectChoice>& into) {
  auto* impl =
      add(app, "--impl", "builtin|cublas|host", "Check this implementation (default builtin)",
          [&](const std::string& v) { into = parse_impl(v); });
  auto* kernel = add(app, "--kernel", "K.json", "Check the kernel that this manifest describes",
                     [&](const std::string& v) { into = {SubjectChoice::Kind::kernel, v}; })
                     ->excludes(impl);
  add(app, "--exec", "COMMAND", "Check a command that answers in JSON lines, such as an adapter",
      [&](const std::string& v) { into = parse_exec(v); })
      ->excludes(impl, kernel);
}

void add_tolerance(CLI::App& app, Tolerance& into) {
  const auto limit = [](std::optional<double>& slot) {
    return [&slot](const std::string& v) { slot = parse_limit(parse_value(v)); };
  };
  add(app, "--max-ulp", "N", "Gate on this ULP error, in place of the derived bound",
      limit(into.max_ulp));
  add(app, "--rtol", "R", "Gate on |got - want| <= atol + rtol * |want|", limit(into.rtol));
  add(app, "--atol", "A", "See --rtol", limit(into.atol));
}

// "name=value", or a bare name for true.
std::pair<std::string, Value> parse_choice(const std::string& choice) {
  const bool has_value = choice.find('=') != std::string::npos;
  const auto [name, value] = parse_settings(has_value ? choice : choice + "=true").front();
  return {lowercase(name), parse_value(value)};
}

void add_cublas(CLI::App& app, Values& into) {
  add_list(app, "--cublas",
           "Ask cuBLAS for: compute=16f, math=tf32, reduced_precision_reduction, fast_accum, ...",
           [&](const std::string& choice) {
             const auto [name, value] = parse_choice(choice);
             CublasOptions().set(name, value);  // Any error is reported under the flag's name.
             add_value(name, value, into);
           });
}

void add_contract(CLI::App& app, Contract& into) {
  add_list(app, "--contract",
           "Allow more: accumulator=f16, operands=bf16, tf32, fp8_mma, tanh_approx, flush_to_zero",
           [&](const std::string& choice) {
             const auto [name, value] = parse_choice(choice);
             into.declare(name, value);
           });
  add_tolerance(app, into.tolerance);
}

void add_device(CLI::App& app, DeviceOptions& into) {
  add(app, "--backend", "auto|cuda|emulator",
      "auto takes the GPU, and the emulator only with no driver and no sign of a GPU",
      [&](const std::string& v) { into.backend = parse_backend(v); });
  add(app, "--arch", join(architecture_names(), "|"),
      "The architecture to emulate (default sm_90), or that the GPU must have",
      [&](const std::string& v) { into.arch = parse_arch(v); });
  add(app, "--timeout", "SECONDS",
      "For each answer of --exec, or an emulated launcher's host code (default 60)",
      [&](const std::string& v) {
        into.timeout = to_real(parse_value(v));
        const bool is_in_range = *into.timeout > 0 && *into.timeout <= 1e6;
        if (!is_in_range) throw InputError("give more than 0 seconds, and at most 1,000,000");
      });
  app.add_flag("--unfused", into.unfused, "Emulator: never contract a multiply and an add");
  app.add_flag("--worst-approx", into.worst_approximations,
               "Emulator: run approximate instructions at their documented error limit");
}

void add_report_files(CLI::App& app, ReportOptions& into) {
  for (const ReportFormat& format : report_formats()) {
    add(app, format.flag, "FILE", format.help,
        [&](const std::string& v) { into.files.emplace_back(&format, v); });
  }
}

void add_reports(CLI::App& app, ReportOptions& into) {
  add_report_files(app, into);
  add(app, "--baseline", "REPORT.json",
      "Fail where accuracy or a check has been lost since this report",
      [&](const std::string& v) { into.baseline = v; });
  app.add_flag("-v,--verbose", into.verbose, "List every case");
}

Shard parse_shard(const std::string& text) {
  const std::vector<std::string> parts = split(text, '/');
  if (parts.size() != 2) throw InputError("expected I/N, such as 1/4");
  Shard shard{to_integer(parse_value(parts[0])), to_integer(parse_value(parts[1]))};
  if (shard.index < 1 || shard.index > shard.count || shard.count > Shard::most)
    throw InputError("shards count from 1 to N, and N is at most 100,000");
  return shard;
}

void add_selftest(CLI::App& app, SelftestOptions& into) {
  add_ops_and_seed(app, into.selection);
  app.add_option("--seeds", into.seeds, "Run with this many consecutive seeds")
      ->check(CLI::Range(1, 1000));
  add(app, "--variant", "NAME", "Try just this variant; may be repeated",
      [&](const std::string& v) { into.variants.push_back(lowercase(v)); })
      ->take_all();
}

void add_compare(CLI::App& app, CompareOptions& into) {
  app.add_option("got", into.got, "The result: a safetensors or .npy file")->required();
  app.add_option("want", into.want, "The reference, in any dtype")->required();
  add(app, "--tensor", "NAME", "Compare just this tensor; may be repeated",
      [&](const std::string& v) { into.tensors.push_back(v); })
      ->take_all();
  add_list(app, "--dtype",
           "The format of untyped arrays, and of integers that hold its bits; or GOT's and WANT's",
           [&](const std::string& v) {
             into.dtypes.push_back(parse_tested_dtype(v));
             if (into.dtypes.size() > 2) throw InputError("give one dtype, or one for each file");
           })
      ->allow_extra_args(false);
}

// CLI11 would only say that an argument was not expected.
void refuse_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining();
  if (extras.empty()) return;
  const std::string& extra = extras.front();
  if (!extra.starts_with('-') && app.get_name() == "run")
    throw InputError("put -- before the command: halfcheck run -- " + extra + " ...");
  if (!extra.starts_with('-')) throw InputError("unexpected argument '" + extra + "'");
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    if (option->nonpositional()) flags.push_back(option->get_name());
  }
  throw InputError(unknown_name("flag", extra.substr(0, extra.find('=')), flags));
}

class CommandLine {
 public:
  explicit CommandLine(const std::vector<std::string>& words) {
    app_.set_version_flag("--version", "halfcheck " HALFCHECK_VERSION);
    app_.footer(exit_codes);
    app_.allow_extras();
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(32);
    check_.report.command = words;
    add_file_commands();
    add_kernel_commands();
    add_commands();
    add_check(app_);
  }

  Exit run(int argc, char** argv) {
    if (const std::span words(check_.report.command); argc > 1 && words[1] == "--complete") {
      completion::print(app_, words.subspan(2));
      return Exit::passed;
    }
    const std::vector<std::string> own = own_words(check_.report.command);
    if (std::cmp_less(own.size(), argc)) program_.assign(argv + own.size() + 1, argv + argc);
    const auto older =
        writes_reports(own) ? set_aside_older_reports(own) : std::vector<std::filesystem::path>();
    try {
      return parse_and_run(static_cast<int>(own.size()), argv);
    } catch (...) {
      for (const auto& path : older) complain("the older report is kept as " + path.string());
      throw;
    }
  }

 private:
  bool writes_reports(const std::vector<std::string>& words) const {
    const auto only_prints = [](const std::string& word) {
      return word == "-h" || word == "--help" || word == "--version";
    };
    if (words.size() < 2 || std::ranges::any_of(words, only_prints)) return false;
    return !actions_.contains(words[1]) ||
           app_.get_subcommand(words[1])->get_option_no_throw("--json") != nullptr;
  }

  Exit parse_and_run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return static_cast<Exit>(app_.exit(help));
    } catch (const CLI::ParseError& error) {
      throw InputError(std::string(error.what()) + "; see halfcheck --help");
    }
    refuse_extras(app_);
    if (app_.get_subcommands().empty()) return check_command(check_);
    const CLI::App& command = *app_.get_subcommands().front();
    if (!app_.parse_order().empty()) {
      throw InputError("put the command first: halfcheck " + command.get_name() + " ...");
    }
    refuse_extras(command);
    return actions_.at(command.get_name())();
  }

  CLI::App& add_command(const std::string& name, const std::string& help,
                        std::function<Exit()> action) {
    actions_[name] = std::move(action);
    return *app_.add_subcommand(name, help)->footer("");
  }

  void add_specs(CLI::App& app, const std::string& help) {
    const auto read = [this, &app](const std::vector<std::string>& paths) {
      refuse_extras(app);  // An unknown flag's value would be taken for a spec.
      refuse_mistyped_command(paths.front());
      for (const std::string& path : paths)
        check_.specs.push_back(read_spec(path, check_.selection.known_ops));
    };
    app.add_option_function<std::vector<std::string>>("specs", read, help)->type_name("SPEC.json");
  }

  void add_check(CLI::App& app) {
    add_specs(app, "Specs to run; with none, each op's standard cases");
    add_selection(app, check_.selection);
    add_subject(app, check_.selection.subject);
    add_cublas(app, check_.selection.cublas);
    add_device(app, check_.device);
    add_contract(app, check_.selection.contract);
    add_reports(app, check_.report);
    add(app, "--shard", "I/N", "Run the I-th of N equal parts; merge joins their reports",
        [this](const std::string& v) { check_.shard = parse_shard(v); });
    add(app, "--min-judged", "SHARE",
        "Of each op and dtype's cases, the share that must be judged (default 0.5)",
        [this](const std::string& v) {
          check_.selection.min_judged = parse_share(parse_value(v));
        });
    app.add_flag("--deterministic", check_.selection.deterministic,
                 "Fail a case whose repeated runs give other bits");
    app.add_flag("--time", check_.is_timed,
                 "GPU: time each case, and give its bandwidth or FLOP rate");
    app.add_flag("--trace", check_.traces_all, "Emulator: trace precision in passing cases too");
    add(app, "--save-failures", "DIR", "Save each failed case, with its output, as a case file",
        [this](const std::string& v) { check_.failure_folder = v; });
  }

  void add_file_commands() {
    CLI::App& exporter = add_command("export", "Write the selected cases' inputs as case files",
                                     [this] { return export_command(check_, folder_); });
    add_specs(exporter, "Specs to export");
    add_selection(exporter, check_.selection);
    add(exporter, "--out", "DIR", "The folder to write to", [this](const std::string& v) {
      folder_ = v;
    })->required();

    CLI::App& verify = add_command("verify", "Judge the outputs stored in case files", [this] {
      return verify_command(files_, check_.selection, check_.report);
    });
    verify.add_option("files", files_, "Case files, or folders of them")->required();
    add_ops(verify, check_.selection);
    add_contract(verify, check_.selection.contract);
    add_reports(verify, check_.report);

    CLI::App& compare = add_command("compare", "Measure one tensor file against another", [this] {
      return compare_command(compare_, check_.selection.contract.tolerance, check_.report);
    });
    add_compare(compare, compare_);
    add_tolerance(compare, check_.selection.contract.tolerance);
    add_reports(compare, check_.report);
  }

  void add_kernel_commands() {
    CLI::App& run =
        add_command("run", "Run a command with the emulator as its GPU: run -- COMMAND ...",
                    [this] { return run_command(program_, check_.device.arch, check_.report); });
    add(run, "--arch", join(architecture_names(), "|"),
        "The architecture to emulate (default sm_90)",
        [this](const std::string& v) { check_.device.arch = parse_arch(v); });
    add_report_files(run, check_.report);

    CLI::App& launch = add_command("launch", "Run one manifest's kernel on given tensors", [this] {
      return launch_command(launch_, check_.selection, check_.device);
    });
    launch.add_option("manifest", launch_.manifest, "The kernel's manifest")->required();
    launch.add_option("in", launch_.in, "A safetensors file of its inputs")->required();
    add(launch, "--out", "OUT", "Where to store the inputs and outputs; may be the input file",
        [this](const std::string& v) { launch_.out = v; })
        ->required();
    add_ops_and_seed(launch, check_.selection);
    add(launch, "--attr", "eps=1e-6", "Attributes that the file does not give",
        [this](const std::string& v) { add_values(v, check_.selection.attributes); })
        ->take_all();
    add_device(launch, check_.device);

    CLI::App& init = add_command("init", "Draft the manifest for a CUDA kernel",
                                 [this] { return init_command(init_, check_.selection); });
    init.add_option("source", init_.source, "A .cu file")->required();
    add_ops(init, check_.selection);
    init.add_option("--entry", init_.entry, "The kernel or launcher, where the file has several");
    init.add_option("-I,--include", init_.include_paths, "A folder of headers")
        ->allow_extra_args(false);
    init.add_option("-D,--define", init_.defines, "A macro, as NAME=VALUE")
        ->allow_extra_args(false);
    init.add_option("--compile-commands", init_.compile_commands,
                    "A compile_commands.json with the file's flags");
    init.add_option("--out", init_.out, "A new file to write; default: standard output");
  }

  void add_commands() {
    CLI::App& list = add_command("list", "List the ops, or their cases",
                                 [this] { return list_command(check_, lists_cases_); });
    add_specs(list, "List just what these specs check");
    add_selection(list, check_.selection);
    list.add_flag("--cases", lists_cases_, "Print each case's id");

    CLI::App& explain =
        add_command("explain", "Describe an op: its tensors, its bound and its cases",
                    [this] { return explain_command(check_.selection.known_ops.find(op_name_)); });
    add_declarations(explain, check_.selection.known_ops);
    explain.add_option("op", op_name_, "The op")->required();

    CLI::App& merge =
        add_command("merge", "Join the reports of a run's shards, or convert a report",
                    [this] { return merge_command(files_, check_.report); });
    merge.add_option("reports", files_, "A JSON report of each shard")->required();
    add_reports(merge, check_.report);

    add_command("doctor", "Show what this machine can run", doctor_command);

    CLI::App& selftest =
        add_command("selftest", "Try the standard cases on sound and faulty stand-ins for kernels",
                    [this] { return selftest_command(selftest_, check_.report); });
    add_selftest(selftest, selftest_);
    add_reports(selftest, check_.report);
  }

  void refuse_mistyped_command(const std::filesystem::path& first) const {
    std::error_code ignored;
    if (first.has_extension() || first.has_parent_path() || exists(first, ignored)) return;
    if (std::ranges::count(all_ops(), first.string(), &Op::name) > 0) {
      throw InputError("to check an op, write --op " + first.string());
    }
    std::vector<std::string> names;
    names.reserve(actions_.size());
    for (const auto& action : actions_) names.push_back(action.first);
    throw InputError(unknown_name("command", first.string(), names));
  }

  CLI::App app_{
      "Checks reduced-precision GPU kernels against f64 references, with no tolerance to tune.",
      "halfcheck"};
  std::map<std::string, std::function<Exit()>> actions_;
  CheckOptions check_;
  SelftestOptions selftest_;
  CompareOptions compare_;
  LaunchOptions launch_;
  InitOptions init_;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
  std::vector<std::string> program_;  // What `run` runs.
  bool lists_cases_ = false;
  std::string op_name_;
};

}  // namespace

Exit run_command_line(int argc, char** argv) {
  return CommandLine({argv, argv + argc}).run(argc, argv);
}

}  // namespace halfcheck
