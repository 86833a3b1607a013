#include "subjects/cublas/cublas_subject.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "device/cuda/blas_call.hpp"
#include "subjects/guarded_buffers.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

struct Types {
  DType inputs;
  DType result;

  std::string text() const { return name_of(inputs) + " -> " + name_of(result); }
  friend bool operator==(const Types&, const Types&) = default;
};

// How cuBLAS computes one op.
struct Routine {
  std::string op;
  std::string name;
  std::vector<Types> types;  // As the cuBLAS manual lists them.
  BlasCall (*make_call)(const Problem&, const GuardedBuffers&);
};

int int_argument(const Case& problem, std::string_view name) {
  const std::int64_t value = problem.integer(name);
  if (std::in_range<int>(value)) return static_cast<int>(value);
  throw Unsupported(fmt::format("{} = {} does not fit cuBLAS's int", name, grouped(value)));
}

BlasCall dot_call(const Problem& problem, const GuardedBuffers& buffers) {
  return DotCall{.n = int_argument(problem, "n"),
                 .x = {buffers.address("x"), problem.dtype},
                 .incx = int_argument(problem, "incx"),
                 .y = {buffers.address("y"), problem.dtype},
                 .incy = int_argument(problem, "incy"),
                 .result = {buffers.address("out"), problem.output_type().dtype},
                 .execution = DType::f32};
}

const Routine* find_routine(const Op& op) {
  using enum DType;
  static const std::vector<Routine> routines = {
      {"dot", DotCall::routine, {{f32, f32}, {f16, f16}, {bf16, bf16}}, dot_call},
  };
  const auto found = std::ranges::find(routines, op.name, &Routine::op);
  return found == routines.end() ? nullptr : &*found;
}

void check_types(const Routine& routine, const Case& wanted) {
  const Types asked{wanted.dtype, wanted.output_type().dtype};
  if (std::ranges::count(routine.types, asked) > 0) return;
  std::vector<std::string> supported(routine.types.size());
  std::ranges::transform(routine.types, supported.begin(), &Types::text);
  throw InputError(fmt::format("{} does not support {}; its input and result types are {}",
                               routine.name, asked.text(), join(supported)));
}

class CublasSubject : public Subject {
 public:
  explicit CublasSubject(Device& device) : device_(device) {}

  std::string name() const override { return "cublas"; }

  std::vector<DType> dtypes(const Op& op) const override {
    std::vector<DType> taken;
    const Routine* routine = find_routine(op);
    if (routine == nullptr) return taken;
    for (const DType dtype : op.dtypes) {
      if (std::ranges::count(routine->types, dtype, &Types::inputs) > 0) taken.push_back(dtype);
    }
    return taken;
  }

  Case fit(const Case& wanted) const override {
    routine_for(wanted);
    return wanted;
  }

  Tensor run(const Problem& problem, std::uint64_t schedule_seed) override {
    const Routine& routine = routine_for(problem);
    const std::unique_ptr<Session> session = device_.open(schedule_seed);
    const GuardedBuffers buffers(*session, problem);
    dynamic_cast<BlasSession&>(*session).call(routine.make_call(problem, buffers));
    return buffers.finish();
  }

 private:
  const Routine& routine_for(const Case& wanted) const {
    const Routine* routine = find_routine(*wanted.op);
    if (routine == nullptr) throw Unsupported("cuBLAS has no " + wanted.op->name);
    check_types(*routine, wanted);
    if (device_.info().kind != "cuda") throw Unsupported("cuBLAS needs a GPU");
    return *routine;
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<Subject> make_cublas_subject(Device& device) {
  return std::make_unique<CublasSubject>(device);
}

}  // namespace halfcheck
