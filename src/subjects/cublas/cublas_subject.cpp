#include "subjects/cublas/cublas_subject.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "device/cuda/blas_call.hpp"
#include "device/timed_session.hpp"
#include "subjects/guarded_buffers.hpp"
#include "subjects/timeable.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Compute = CublasOptions::Compute;

struct Types {
  DType inputs;
  DType result;

  std::string text() const { return name_of(inputs) + " -> " + name_of(result); }
  friend bool operator==(const Types&, const Types&) = default;
};

// A case on the device, in cuBLAS's terms.
struct Arguments {
  const Problem& problem;
  const GuardedBuffers& buffers;
  const CublasOptions& options;

  int integer(std::string_view name) const {
    const std::int64_t value = problem.integer(name);
    if (std::in_range<int>(value)) return static_cast<int>(value);
    throw Unsupported(fmt::format("{} = {} does not fit cuBLAS's int", name, grouped(value)));
  }

  DeviceArray array(std::string_view name) const {
    return {buffers.address(name), name == "out" ? problem.output_type().dtype : problem.dtype};
  }

  // cuBLAS sees a row-major matrix as its transpose, and so is asked for out^T = b^T a^T.
  BlasProduct product(std::string_view b_name, int n, bool trans_a, bool trans_b) const {
    const int m = integer("m");
    const int k = integer("k");
    return {.a = {array(b_name), trans_b ? k : n, trans_b ? n : k, trans_b},
            .b = {array("a"), trans_a ? m : k, trans_a ? k : m, trans_a},
            .c = {array("out"), n, m},
            .options = options};
  }
};

BlasCall dot_call(const Arguments& in) {
  return DotCall{in.integer("n"), in.array("x"),      in.integer("incx"),
                 in.array("y"),   in.integer("incy"), in.array("out")};
}

BlasCall norm_call(const Arguments& in) {
  return NormCall{in.problem.integer("rows"), in.integer("cols"), in.array("x"), in.array("out")};
}

BlasCall axpy_call(const Arguments& in) {
  return AxpyCall{in.integer("n"), static_cast<float>(in.problem.real("alpha")), in.array("x"),
                  in.array("out")};
}

BlasCall matmul_call(const Arguments& in) {
  const BlasProduct product =
      in.product("b", in.integer("n"), in.problem.flag("trans_a"), in.problem.flag("trans_b"));
  const int batch = in.integer("batch");
  return batch == 1 ? BlasCall(GemmCall{product}) : BatchedGemmCall{product, batch};
}

BlasCall gemv_call(const Arguments& in) {
  return GemmCall{in.product("x", 1, in.problem.flag("trans_a"), false)};
}

BlasCall scaled_call(const Arguments& in) {
  return ScaledGemmCall{in.product("b", in.integer("n"), false, true),
                        in.buffers.address("scale_b"), in.buffers.address("scale_a"),
                        in.problem.flag("rowwise")};
}

// The types that the manual lists, for each kind of routine. None where it lacks an option.
std::vector<Types> vector_types(const CublasOptions& options) {
  using enum DType;
  if (options != CublasOptions()) return {};
  return {{f32, f32}, {f16, f16}, {bf16, bf16}};
}

bool computes_in_f16(const CublasOptions& options) {
  return options.compute == Compute::f16 || options.compute == Compute::f16_pedantic;
}

std::vector<Types> gemm_types(const CublasOptions& options) {
  using enum DType;
  if (options.fast_accum) return {};
  if (computes_in_f16(options)) return {{f16, f16}};
  if (options.compute == Compute::fast_tf32 || options.compute == Compute::fast_bf16)
    return {{f32, f32}};
  return {{f32, f32}, {f16, f16}, {f16, f32}, {bf16, bf16}, {bf16, f32}};
}

std::vector<Types> fp8_types(const CublasOptions& options) {
  using enum DType;
  if (options != CublasOptions{.fast_accum = options.fast_accum}) return {};
  return {{e4m3, bf16}, {e4m3, f16}, {e4m3, f32}};
}

// How cuBLAS computes one op.
struct Routine {
  std::string_view op;
  std::string_view name;
  std::vector<Types> (*types)(const CublasOptions&);
  BlasCall (*make_call)(const Arguments&);
  std::string_view overwrites;  // The input that `out` starts as, if any.
};

const Routine* find_routine(const Op& op) {
  static constexpr auto routines = std::to_array<Routine>({
      {"dot", DotCall::routine, vector_types, dot_call},
      {"norm", NormCall::routine, vector_types, norm_call},
      {"axpy", AxpyCall::routine, vector_types, axpy_call, "y"},
      {"matmul", GemmCall::routine, gemm_types, matmul_call},
      {"gemv", GemmCall::routine, gemm_types, gemv_call},
      {"scaled_matmul", ScaledGemmCall::routine, fp8_types, scaled_call},
  });
  const auto* found = std::ranges::find(routines, op.name, &Routine::op);
  return found == routines.end() ? nullptr : found;
}

// With fp8, every pointer and every row of a, b and out must start on a multiple of 16 bytes.
void fit_fp8(Case& recipe, int arch) {
  if (arch < 89) throw Unsupported("fp8 needs sm_89 or newer");
  if (recipe.flag("rowwise") && arch != 90)
    throw Unsupported("cuBLASLt has rowwise scales only on sm_90");
  if (recipe.integer("m") == 0 || recipe.integer("n") == 0)
    throw Unsupported("cuBLASLt does not define empty matrices");
  const auto round_up = [&](std::string_view name, DType dtype) {
    const auto unit = static_cast<std::int64_t>(16 / size_of(dtype));
    recipe.set(name, (recipe.integer(name) + unit - 1) / unit * unit);
  };
  round_up("k", recipe.dtype);
  round_up("n", recipe.output_type().dtype);
  recipe.offset_pointers = false;
}

class CublasSubject : public Subject, public Timeable {
 public:
  CublasSubject(Device& device, const CublasOptions& options)
      : device_(device), options_(options) {}

  std::string name() const override {
    return options_ == CublasOptions() ? "cublas" : "cublas " + options_.text();
  }

  std::vector<DType> dtypes(const Op& op) const override {
    std::vector<DType> taken = op.dtypes;
    std::erase_if(taken, [&](DType dtype) {
      return std::ranges::count(types(op), dtype, &Types::inputs) == 0;
    });
    return taken;
  }

  Contract contract(const Op& /*op*/, DType dtype) const override {
    Contract asked;
    if (computes_in_f16(options_)) asked.accumulator = DType::f16;
    // Sums of partial results in the output's type err by no more than an accumulator of that type.
    if (options_.reduced_precision_reduction && size_of(dtype) == 2) asked.accumulator = dtype;
    if (options_.compute == Compute::fast_bf16) asked.operands = DType::bf16;
    asked.tf32 = dtype == DType::f32 && (options_.compute == Compute::fast_tf32 ||
                                         options_.math == CublasOptions::Math::tf32);
    // Without fast_accum too: the manual does not say how often partial sums are promoted.
    asked.fp8_mma = dtype == DType::e4m3;
    return asked;
  }

  void check_pinned(const Case& wanted, const Values& pinned) const override {
    if (pinned.contains("out_dtype")) check_types(wanted);
  }

  Case fit(const Case& wanted) const override {
    const Routine& routine = routine_for(*wanted.op);
    Case recipe = wanted;
    if (const Attribute* out_dtype = recipe.op->find_attribute("out_dtype");
        out_dtype != nullptr && !is_listed(recipe)) {
      recipe.values["out_dtype"] = out_dtype->fallback;
    }
    const DeviceInfo device = device_.info();
    if (device.kind != "cuda") throw Unsupported("cuBLAS needs a GPU");
    if (recipe.op->has_dimension("k") && recipe.integer("k") == 0)
      throw Unsupported("the cuBLAS manual does not say what k = 0 gives");
    if (routine.types == fp8_types) fit_fp8(recipe, device.arch);
    return recipe;
  }

  Tensors run(const Problem& problem, std::uint64_t schedule_seed) override {
    routine_for(*problem.op);
    check_types(problem);
    if (const std::string nearest = fit(problem).id(); nearest != problem.id())
      throw Unsupported("the nearest case that cuBLAS takes is " + nearest);
    const std::unique_ptr<Session> session = device_.open(schedule_seed);
    return {{"out", call(*session, problem).finish()}};
  }

  std::optional<double> seconds(const Problem& problem) override {
    const std::unique_ptr<Session> session = device_.open(0);
    auto& timed = dynamic_cast<TimedSession&>(*session);
    timed.record();
    call(*session, problem);
    return timed.seconds();
  }

 private:
  GuardedBuffers call(Session& session, const Problem& problem) const {
    const Routine& routine = routine_for(*problem.op);
    GuardedBuffers buffers =
        routine.overwrites.empty()
            ? GuardedBuffers(session, problem)
            : GuardedBuffers(session, problem, problem.input(routine.overwrites));
    dynamic_cast<BlasSession&>(session).call(routine.make_call({problem, buffers, options_}));
    return buffers;
  }
  std::vector<Types> types(const Op& op) const {
    const Routine* routine = find_routine(op);
    return routine != nullptr ? routine->types(options_) : std::vector<Types>();
  }

  const Routine& routine_for(const Op& op) const {
    if (types(op).empty()) throw Unsupported(name() + " has no " + op.name);
    return *find_routine(op);
  }

  static Types types_of(const Case& recipe) { return {recipe.dtype, recipe.output_type().dtype}; }

  bool is_listed(const Case& recipe) const {
    return std::ranges::count(types(*recipe.op), types_of(recipe)) > 0;
  }

  void check_types(const Case& wanted) const {
    if (is_listed(wanted)) return;
    std::vector<std::string> supported;
    for (const Types& each : types(*wanted.op)) supported.push_back(each.text());
    const std::string options = options_.text();
    throw InputError(fmt::format("{} does not support {}{}{}; its input and result types are {}",
                                 routine_for(*wanted.op).name, types_of(wanted).text(),
                                 options.empty() ? "" : " with ", options, join(supported)));
  }

  Device& device_;
  CublasOptions options_;
};

}  // namespace

std::unique_ptr<Subject> make_cublas_subject(Device& device, const CublasOptions& options) {
  return std::make_unique<CublasSubject>(device, options);
}

}  // namespace halfcheck
