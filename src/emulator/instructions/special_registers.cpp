#include "emulator/block.hpp"
#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

template <auto value>
void run_uniform(const Instruction& instruction, Warp& warp) {
  const auto bits = static_cast<std::uint32_t>(value(warp));
  write_lanes<std::uint32_t>(warp, instruction.operands[0], [bits](std::size_t) { return bits; });
}

template <auto value>
void run_by_lane(const Instruction& instruction, Warp& warp) {
  write_lanes<std::uint32_t>(warp, instruction.operands[0],
                             [](std::size_t lane) { return value(static_cast<unsigned>(lane)); });
}

template <std::size_t axis>
void run_thread_index(const Instruction& instruction, Warp& warp) {
  const Row<std::uint32_t>& index = warp.block().grid.thread_index[axis][warp.index()];
  write_lanes<std::uint32_t>(warp, instruction.operands[0],
                             [&](std::size_t lane) { return index[lane]; });
}

// Time passes only when it is read, so that a delay loop ends and results stay repeatable.
void run_clock(const Instruction& instruction, Warp& warp) {
  warp.clock += 1000;
  for (const unsigned lane : Lanes{warp.active})
    warp.set(instruction.operands[0], lane, warp.clock);
}

template <auto value>
constexpr Code uniform = vectorised<run_uniform<value>>;
template <auto value>
constexpr Code by_lane = vectorised<run_by_lane<value>>;

template <auto axis>
constexpr auto block_size = [](const Warp& warp) { return warp.block().grid.launch.block.*axis; };
template <auto axis>
constexpr auto grid_size = [](const Warp& warp) { return warp.block().grid.launch.grid.*axis; };
template <auto axis>
constexpr auto block_index = [](const Warp& warp) { return warp.block().index.*axis; };

unsigned warp_index(const Warp& warp) { return warp.index(); }
unsigned most_warps(const Warp& warp) {
  return warp.block().grid.architecture.warps_per_multiprocessor;
}
unsigned multiprocessors(const Warp& warp) {
  return warp.block().grid.architecture.multiprocessors;
}
unsigned multiprocessor(const Warp& warp) { return warp.block().number % multiprocessors(warp); }
unsigned dynamic_shared_bytes(const Warp& warp) { return warp.block().grid.launch.shared_bytes; }
std::size_t total_shared_bytes(const Warp& warp) { return warp.block().grid.shared_bytes_on_gpu; }

template <unsigned shift>
DeviceAddress grid_barrier(const Warp& warp) {
  return warp.block().grid.launch.grid_barrier >> shift;
}

Mask lanes_below(unsigned lane) { return lane_bit(lane) - 1; }
Mask lanes_up_to(unsigned lane) { return lanes_below(lane) | lane_bit(lane); }
Mask lanes_from(unsigned lane) { return ~lanes_below(lane); }
Mask lanes_above(unsigned lane) { return ~lanes_up_to(lane); }

struct Special {
  std::string_view name;
  Code code;
  Type type = Type::u32;
};

constexpr auto specials = std::to_array<Special>({
    {"%tid.x", vectorised<run_thread_index<0>>},
    {"%tid.y", vectorised<run_thread_index<1>>},
    {"%tid.z", vectorised<run_thread_index<2>>},
    {"%ntid.x", uniform<block_size<&Dim3::x>>},
    {"%ntid.y", uniform<block_size<&Dim3::y>>},
    {"%ntid.z", uniform<block_size<&Dim3::z>>},
    {"%ctaid.x", uniform<block_index<&Dim3::x>>},
    {"%ctaid.y", uniform<block_index<&Dim3::y>>},
    {"%ctaid.z", uniform<block_index<&Dim3::z>>},
    {"%nctaid.x", uniform<grid_size<&Dim3::x>>},
    {"%nctaid.y", uniform<grid_size<&Dim3::y>>},
    {"%nctaid.z", uniform<grid_size<&Dim3::z>>},
    {"%laneid", by_lane<identity>},
    {"%lanemask_eq", by_lane<lane_bit>},
    {"%lanemask_lt", by_lane<lanes_below>},
    {"%lanemask_le", by_lane<lanes_up_to>},
    {"%lanemask_ge", by_lane<lanes_from>},
    {"%lanemask_gt", by_lane<lanes_above>},
    {"%warpid", uniform<warp_index>},
    {"%nwarpid", uniform<most_warps>},
    {"%smid", uniform<multiprocessor>},
    {"%nsmid", uniform<multiprocessors>},
    {"%dynamic_smem_size", uniform<dynamic_shared_bytes>},
    {"%total_smem_size", uniform<total_shared_bytes>},
    {"%envreg1", uniform<grid_barrier<32>>},
    {"%envreg2", uniform<grid_barrier<0>>},
    {"%clock", {run_clock}},
    {"%clock64", {run_clock}, Type::u64},
    {"%globaltimer", {run_clock}, Type::u64},
});

}  // namespace

std::optional<Operand> special_register(Decoder& d, std::string_view name) {
  if (name == "WARP_SZ") return d.constant(warp_size, Type::u32);
  const auto* found = std::ranges::find(specials, name, &Special::name);
  if (found == specials.end()) return std::nullopt;
  return d.compute(found->code, found->type, {});
}

}  // namespace halfcheck::emulator
