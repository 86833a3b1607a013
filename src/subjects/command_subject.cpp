#include "subjects/command_subject.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "ops/case_file.hpp"
#include "runtime/environment.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"
#include "tensor/mapped_file.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr std::chrono::seconds time_to_exit(3);
constexpr std::size_t most_log_bytes = 2000;

// Each request has new names, so that no earlier output can pass for this one.
struct CaseFiles {
  CaseFiles(const fs::path& folder, std::uint64_t number)
      : input(folder / fmt::format("{}.in.safetensors", number)),
        output(folder / fmt::format("{}.out.safetensors", number)) {}
  CaseFiles(const CaseFiles&) = delete;
  CaseFiles& operator=(const CaseFiles&) = delete;
  ~CaseFiles() {
    std::error_code ignored;
    fs::remove(input, ignored);
    fs::remove(output, ignored);
  }

  fs::path input;
  fs::path output;
};

std::string request_line(const Problem& problem, const CaseFiles& files) {
  Json request = {{"op", problem.op->name},
                  {"dtype", name_of(problem.dtype)},
                  {"attrs", Json::parse(attrs_json(problem))},
                  {"input", files.input.string()},
                  {"output", files.output.string()}};
  Json outputs;
  for (const Operand* output : problem.outputs()) {
    const TensorType type = problem.type_of(*output);
    Json& entry = outputs[output->name] = {{"dtype", name_of(type.dtype)}, {"shape", type.shape}};
    if (output->optional) entry["optional"] = true;
  }
  if (outputs.contains("out")) request["out"] = outputs["out"];
  request["outputs"] = std::move(outputs);
  return request.dump() + "\n";
}

// A member that is text, a number or a flag, as text.
std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null() || found->is_structured()) return "";
  return found->is_string() ? found->get<std::string>() : found->dump();
}

std::string status_of(const Json& answer) { return lowercase(text_at(answer, "status")); }

// Its end, where a traceback names the cause.
std::string shortened(const std::string& log) {
  if (log.size() <= most_log_bytes) return log;
  std::size_t start = log.size() - most_log_bytes;
  while (start < log.size() && (log[start] & 0xC0) == 0x80) ++start;  // Inside a character.
  return "[...]" + log.substr(start);
}

Json await_answer(Process& process, Deadline deadline, std::string& printed) {
  for (;;) {
    const std::string line = process.read_line(deadline);
    Json answer = Json::parse(line, nullptr, false);
    const std::string status = status_of(answer);
    if (status == "ok" || status == "unsupported" || status == "error" || status == "bad_setup")
      return answer;
    printed += line + "\n";
    if (printed.size() > 2 * most_log_bytes) printed = shortened(printed);
  }
}

// To follow a message: what the command printed on each stream, if anything.
std::string log_of(Process& process, const std::string& printed) {
  std::string log = shortened(printed) + shortened(process.take_log());
  log.erase(log.find_last_not_of(" \r\n") + 1);
  return log.empty() ? "" : "\nits log:\n" + log;
}

// Copies, since the command could still change a mapped file.
Tensors read_outputs(const fs::path& path, const Problem& problem) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    throw InputError("it wrote no file at the request's 'output'");
  }
  const Tensors tensors = read_safetensors(path).tensors;
  Tensors results;
  for (const Operand* output : problem.outputs()) {
    // A command may answer with a whole case file, where the plain name is the input's.
    auto found = tensors.find(stored_name(*problem.op, output->name));
    if (found == tensors.end()) found = tensors.find(output->name);
    if (found == tensors.end()) {
      if (output->optional) continue;
      throw InputError("its file has no tensor named '" + output->name + "'");
    }
    const Tensor mapped = as_codes_of(found->second, problem.type_of(*output));
    Tensor& copy = results[output->name] = Tensor(mapped.type());
    std::ranges::copy(mapped.bytes(), copy.bytes().begin());
  }
  return results;
}

// Other files that a command names may be its logs and results, which differ from run to run.
bool is_code(const fs::path& path) {
  static const std::vector<std::string> extensions = split(".py .sh .jl .so .cu .ptx .cubin", ' ');
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && !fs::is_empty(path, ignored) &&
         access(path.c_str(), R_OK) == 0 &&
         (access(path.c_str(), X_OK) == 0 ||
          std::ranges::count(extensions, path.extension().string()) > 0);
}

// That is the machine's fault, and no verdict on the kernel.
void refuse_full_disk(const std::string& said) {
  if (tells_of_full_disk(said)) throw CannotRun("the command ran out of disk space: " + said);
}

}  // namespace

std::string command_in(const fs::path& folder, const std::string& command) {
  if (command.find_first_not_of(" \t\r\n") == std::string::npos) {
    throw InputError("the command is empty");
  }
  if (folder.empty()) return command;
  return fmt::format("cd {} && {}", shell_word(("." / folder).string()), command);
}

CommandSubject::CommandSubject(std::string command, Limits limits, std::optional<int> emulated_arch)
    : command_(std::move(command)), limits_(limits), case_log_(folder_.path() / "log") {
  if (emulated_arch) variables_ = emulator_variables(*emulated_arch, folder_.path());
  // The command may be `halfcheck run` itself.
  variables_[case_log_variable] = case_log_.file().path();
}

CommandSubject::~CommandSubject() {
  try {
    if (process_) process_->finish(deadline_in(time_to_exit));
  } catch (const ProcessFailure&) {
    process_.reset();  // Every case has its answer, so a slow exit is no fault.
  }
}

Case CommandSubject::fit(const Case& wanted) const {
  Case aligned = wanted;
  aligned.offset_pointers = false;
  return aligned;
}

Tensors CommandSubject::run(const Problem& problem, std::uint64_t schedule_seed) {
  return replay(problem, schedule_seed, 0).outputs;
}

Replay CommandSubject::replay(const Problem& problem, std::uint64_t /*schedule_seed*/,
                              std::uint64_t steps) {
  const CaseFiles files(folder_.path(), ++requests_);
  // Not in the request, whose readers may refuse a key that they do not know.
  write_case_file(files.input, problem, {},
                  {{"op_inputs", join(names_of(problem.op->inputs), ",")}});
  Provenance stored;
  const std::string log = ask(problem, request_line(problem, files), steps, stored);
  try {
    return {read_outputs(files.output, problem), [stored](auto, auto) { return stored; }};
  } catch (const InputError& error) {
    const std::scoped_lock lock(mutex_);
    count_loss(problem, start_time_);
    refuse_full_disk(error.what() + log);
    throw KernelFault(Cause::bad_answer,
                      fmt::format("the command answered ok, but {}{}", error.what(), log));
  }
}

std::string CommandSubject::code_digest() const {
  std::string hashes;
  fs::path folder;
  std::string previous;
  for (const std::string& word : shell_words(command_)) {
    if (std::exchange(previous, word) == "cd") folder /= word;
    // Also as in --library=k.so, or LD_PRELOAD=k.so.
    for (const std::string& name : std::set{word, word.substr(word.find('=') + 1)}) {
      if (!is_code(folder / name)) continue;
      const MappedFile file(folder / name);
      hashes += std::to_string(std::hash<std::string_view>()(file.text())) + " ";
    }
  }
  return hashes.empty() ? "" : fmt::format("{:016x}", std::hash<std::string>()(hashes));
}

CommandSubject::Identity CommandSubject::identity() const {
  const std::scoped_lock lock(mutex_);
  Identity known = identity_;
  known.emulated = case_log_.totals();
  return known;
}

// Returns the log if the answer is "ok", and throws for all else.
std::string CommandSubject::ask(const Problem& problem, const std::string& request,
                                std::uint64_t traced_steps, Provenance& stored) {
  const std::scoped_lock lock(mutex_);
  refuse_if_hopeless(problem);
  const Clock::time_point asked = Clock::now();
  const Deadline deadline = asked + duration_cast<Clock::duration>(limits_.timeout);
  const bool is_new = !process_;
  if (is_new)
    process_ =
        std::make_unique<Process>(std::vector<std::string>{"/bin/sh", "-c", command_}, variables_);
  case_log_.file().request_trace(traced_steps);

  std::string printed;
  Json answer;
  try {
    process_->write(request, deadline);
    answer = await_answer(*process_, deadline, printed);
  } catch (const ProcessFailure& failure) {
    const bool hung = dynamic_cast<const ProcessTimeout*>(&failure) != nullptr;
    const std::string log = log_of(*process_, printed);
    has_ever_started_ |= hung || process_->unread_input() < request.size();
    count_loss(problem, Clock::now() - asked);
    case_log_.take().throw_obstacle();
    if (!has_ever_started_) {
      why_it_cannot_start_ =
          fmt::format("`{}` {} before it read a request{}", command_, failure.what(), log);
      throw CannotRun(why_it_cannot_start_);
    }
    refuse_full_disk(failure.what() + log);
    if (!hung)
      throw KernelFault(Cause::crash, fmt::format("the command {}{}", failure.what(), log));
    throw KernelFault(Cause::hang,
                      fmt::format("the command printed no status of ok, unsupported or "
                                  "error within the --timeout of {:g} s{}",
                                  limits_.timeout.count(), log));
  }
  has_ever_started_ = true;
  if (is_new) start_time_ = Clock::now() - asked;
  for (const auto& [key, slot] : {std::pair{"framework", &identity_.framework},
                                  {"version", &identity_.version},
                                  {"device", &identity_.device},
                                  {"code_digest", &identity_.code_digest}}) {
    if (const std::string text = text_at(answer, key); !text.empty()) *slot = shortened(text);
  }

  std::string log = log_of(*process_, printed);
  const CaseLog::Events events = case_log_.take();
  stored = events.stored;
  // A launch that CUDA refuses may be the command's way to refuse the case.
  const bool is_refused = events.obstacle && events.obstacle->cause == Cause::launch;
  if (status_of(answer) == "ok" || !is_refused) events.throw_obstacle();
  if (status_of(answer) == "ok") return log;
  std::string message = shortened(text_at(answer, "message"));
  if (message.empty()) message = "the command answered " + status_of(answer);
  if (status_of(answer) == "unsupported") throw Unsupported(message);
  if (status_of(answer) == "bad_setup")
    throw InputError(
        fmt::format("the command is not set up for {}: {}", problem.op->name, message));
  refuse_full_disk(message + log);
  throw Refusal(message + log);
}

void CommandSubject::refuse_if_hopeless(const Problem& problem) {
  if (!why_it_cannot_start_.empty()) throw CannotRun(why_it_cannot_start_);
  const auto check = [](const Losses& losses, Seconds patience, std::string_view where) {
    if (losses.count < 2 || losses.time < patience) return;
    throw Unsupported(fmt::format("not run: the command had broken down {} {}",
                                  counted(losses.count, "time"), where));
  };
  check(all_losses_, limits_.patience_with_all, "in this run");
  check(losses_[{problem.op, problem.dtype}], limits_.patience_with_one_op, "on this op and dtype");
}

// Also ends the command, whose state is now in doubt. The next request starts it again.
void CommandSubject::count_loss(const Problem& problem, Seconds time) {
  process_.reset();
  for (Losses* losses : {&all_losses_, &losses_[{problem.op, problem.dtype}]}) {
    ++losses->count;
    losses->time += time;
  }
}

}  // namespace halfcheck
