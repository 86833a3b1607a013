#include "emulator/inspect/ways.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>

#include "emulator/inspect/event.hpp"

namespace halfcheck::emulator {
namespace {

bool is_users(const ptx::SourceLine& source) {
  return !source.file.empty() && !source.in_library && source.line != 0;
}

Coverage::Line line_of(const ptx::SourceLine& source) {
  return {std::string(source.file), source.line};
}

bool moves_data(const Origin& origin) {
  constexpr auto stems = std::to_array<std::string_view>({"ld", "st", "cp", "atom", "red", "shfl"});
  return std::ranges::count(stems, stem_of(origin)) > 0;
}

// Unrolling copies these once for each pass, while it merges integer arithmetic.
bool is_work(const Origin& origin) {
  return moves_data(origin) ||
         (origin.type && ptx::is_float(*origin.type) && stem_of(origin) != "mov");
}

// A kernel's control flow, with the edges that threads have taken.
class FlowGraph {
 public:
  FlowGraph(const Program& program, const Ways& ways)
      : program_(&program),
        edges_(program.code.size()),
        sources_(edges_.size()),
        reached_(edges_.size()) {
    for (std::size_t step = 0; step < edges_.size(); ++step) add_edges(step, ways.at(step));
    if (ways.was_launched()) mark_reached();
    find_loops();
  }

  // A line has run if code that was inlined there has.
  void add_lines(Coverage& coverage) const {
    std::map<std::uint32_t, bool> is_listed;
    std::set<std::uint32_t> ran;
    for (std::size_t step = 0; step < edges_.size(); ++step) {
      if (sources_[step].empty() && step != 0) continue;
      is_listed[location_of(step)] |= !is_glue(step);
      if (reached_[step]) ran.insert(location_of(step));
    }
    for (const auto& [innermost, listed] : is_listed) {
      if (!listed && !ran.contains(innermost)) continue;
      for (std::uint32_t at = innermost; at != 0; at = program_->locations[at].caller) {
        const ptx::SourceLine& source = program_->locations[at].source;
        if (is_users(source)) coverage.lines[line_of(source)] |= ran.contains(innermost);
      }
    }
  }

  void add_loops(Coverage& coverage) const {
    for (const auto& [head, loop] : loops_) {
      const ptx::SourceLine& source = program_->locations[loop.location].source;
      const std::set<std::size_t> body = body_of(head, loop);
      if (!is_users(source) || may_be_toolkits(body)) continue;
      coverage.loops[line_of(source)] |= loop.went_back || ran_unrolled_passes(loop.location, body);
    }
  }

 private:
  struct Edge {
    std::size_t to;
    bool was_taken;  // If its step was reached.
  };
  struct Loop {
    std::vector<std::size_t> ends;  // The steps that go back to its head.
    std::uint32_t location = 0;
    bool went_back = false;
  };
  // The code between two tests of a loop's condition.
  struct Stretch {
    std::set<std::uint32_t> locations;
    std::size_t work = 0;
    bool was_reached = false;
  };

  std::uint32_t location_of(std::size_t step) const { return program_->origins[step].location; }
  bool has_line(std::size_t step) const {
    return program_->locations[location_of(step)].source.line != 0;
  }

  // Copies, jumps and the steps of counters. The compiler leaves those of a line that every thread
  // passes on some edge that few take, so they alone do not put a line on the list.
  bool is_glue(std::size_t step) const {
    const Origin& origin = program_->origins[step];
    const std::string_view stem = stem_of(origin);
    return stem == "mov" || (stem == "bra" && edges_[step].size() == 1) ||
           (stem == "add" && !is_work(origin));
  }

  void add_edges(std::size_t step, unsigned ways) {
    const Instruction& instruction = program_->code[step];
    const bool leaves = instruction.flow == Flow::branch || instruction.flow == Flow::exit;
    const bool is_guarded = instruction.guard != 0;
    if (!is_guarded && program_->origins[step].opcode == "trap") return;
    if (!leaves || is_guarded) edges_[step].push_back({step + 1, !leaves || (ways & goes_on) != 0});
    if (instruction.flow == Flow::branch)
      edges_[step].push_back({instruction.offset, (ways & jumps) != 0});
    for (const Edge& edge : edges_[step]) sources_[edge.to].push_back(step);
  }

  void mark_reached() {
    for (std::vector<std::size_t> pending = {0}; !pending.empty();) {
      const std::size_t step = pending.back();
      pending.pop_back();
      if (reached_[step]) continue;
      reached_[step] = true;
      for (const Edge& edge : edges_[step]) {
        if (edge.was_taken) pending.push_back(edge.to);
      }
    }
  }

  // A loop's back edge leads to a step on the path of a depth-first search.
  void find_loops() {
    std::vector<std::size_t> edges_tried(edges_.size());
    std::vector<bool> is_seen(edges_.size());
    std::vector<bool> is_on_path(edges_.size());
    for (std::vector<std::size_t> path = {0}; !path.empty();) {
      const std::size_t step = path.back();
      is_seen[step] = is_on_path[step] = true;
      if (edges_tried[step] == edges_[step].size()) {
        is_on_path[step] = false;
        path.pop_back();
        continue;
      }
      const Edge& edge = edges_[step][edges_tried[step]++];
      if (is_on_path[edge.to]) add_back_edge(step, edge);
      if (!is_seen[edge.to]) path.push_back(edge.to);
    }
  }

  void add_back_edge(std::size_t step, const Edge& edge) {
    Loop& loop = loops_[edge.to];
    loop.ends.push_back(step);
    loop.went_back |= reached_[step] && edge.was_taken;
    while (!has_line(step) && sources_[step].size() == 1 && step != edge.to)
      step = sources_[step][0];
    if (has_line(step)) loop.location = location_of(step);
  }

  std::set<std::size_t> body_of(std::size_t head, const Loop& loop) const {
    std::set<std::size_t> body = {head};
    for (std::vector<std::size_t> pending = loop.ends; !pending.empty();) {
      const std::size_t step = pending.back();
      pending.pop_back();
      if (body.insert(step).second)
        pending.insert(pending.end(), sources_[step].begin(), sources_[step].end());
    }
    return body;
  }

  // The loops within sinf() or fmodf() have no lines of their own, and carry their caller's. Unlike
  // a user's loop of one line, they work on registers or fill a local array.
  bool may_be_toolkits(const std::set<std::size_t>& body) const {
    std::set<std::uint32_t> locations;
    bool uses_local = false;
    bool uses_others = false;
    for (const std::size_t step : body) {
      if (has_line(step)) locations.insert(location_of(step));
      uses_local |= program_->code[step].space == Space::local;
      uses_others |= moves_data(program_->origins[step]);
    }
    return locations.size() < 2 && (uses_local || !uses_others);
  }

  std::vector<Stretch> stretches(std::uint32_t loop, const std::set<std::uint32_t>& work) const {
    std::vector<Stretch> all(1);
    for (std::size_t step = 0; step < edges_.size(); ++step) {
      const auto head = loops_.find(step);
      const bool is_test = location_of(step) == loop && edges_[step].size() > 1;
      if (is_test || (head != loops_.end() && head->second.location == loop)) all.emplace_back();
      if (!work.contains(location_of(step)) || !is_work(program_->origins[step])) continue;
      all.back().locations.insert(location_of(step));
      all.back().was_reached |= reached_[step];
      ++all.back().work;
    }
    return all;
  }

  // An unrolled loop repeats without going back. Its passes either follow each other with a test
  // between them, or lie in one stretch that is a multiple of the one for a leftover pass.
  bool ran_unrolled_passes(std::uint32_t loop, const std::set<std::size_t>& body) const {
    std::set<std::uint32_t> work;
    for (const std::size_t step : body) {
      if (has_line(step) && is_work(program_->origins[step])) work.insert(location_of(step));
    }
    std::size_t least = std::numeric_limits<std::size_t>::max();
    std::size_t most_run = 0;
    bool follows_pass = false;
    for (const Stretch& stretch : stretches(loop, work)) {
      const bool is_pass = !work.empty() && stretch.locations == work;
      const bool ran_pass = is_pass && stretch.was_reached;
      if (ran_pass && follows_pass) return true;
      follows_pass = ran_pass;
      if (is_pass) least = std::min(least, stretch.work);
      if (ran_pass) most_run = std::max(most_run, stretch.work);
    }
    // Not twice, since the copies may share some work.
    return most_run > 0 && 2 * most_run > 3 * least;
  }

  const Program* program_;
  std::vector<std::vector<Edge>> edges_;
  std::vector<std::vector<std::size_t>> sources_;
  std::vector<bool> reached_;
  std::map<std::size_t, Loop> loops_;  // By their heads.
};

}  // namespace

Coverage Ways::coverage() const {
  const FlowGraph graph(*program_, *this);
  Coverage coverage;
  graph.add_lines(coverage);
  graph.add_loops(coverage);
  return coverage;
}

}  // namespace halfcheck::emulator
