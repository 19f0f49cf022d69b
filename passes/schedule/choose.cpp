#include "passes/schedule/choose.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "ir/error.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/micro/generators.h"
#include "passes/schedule/reduction.h"

namespace ingot {

Candidate generic_candidate(const Problem& problem) {
  const Node& root = problem.root();
  std::string name = "generic";
  if (problem.is_serial() && root.is<node::Scatter>()) name = "scatter";
  if (problem.is_serial() && root.is<node::Scan>()) name = "scan";
  if (problem.is_serial() && root.is<node::Sort>()) name = "sort";
  return {name, std::numeric_limits<double>::infinity(), write_generic};
}

Candidate halo_candidate() { return {"halo", 0, cpu::write_halo}; }

Candidates rank_candidates(const Problem& problem, WinogradUse winograd) {
  Candidates all = micro::candidates(problem);
  if (all.empty() && !problem.is_serial()) {
    all = problem.target.is_gpu() ? gpu::candidates(problem) : cpu::candidates(problem);
  }
  // Its larger weights would not suit a microcontroller's flash.
  if (!problem.target.is_gpu() && !problem.target.cpu.microcontroller)
    cpu::add_winograd(problem, winograd, all);
  if (all.empty()) return {generic_candidate(problem)};
  std::ranges::sort(all, {}, [](const Candidate& c) { return std::tie(c.cost, c.name); });
  return all;
}

std::string fingerprint(const Problem& problem) {
  const auto layout_text = [](const Layout& layout) {
    return fmt::format("{}{}{}{}{}", layout.image ? "image " : "", to_string(layout.dtype),
                       to_string(layout.extents),
                       to_string(Indices(layout.order.begin(), layout.order.end())),
                       layout.halo ? to_string(layout.origin) : "");
  };
  std::string text = layout_text(problem.destination.layout);
  std::map<NodeId, size_t> numbers;
  for (const NodeId id : problem.group.members) {
    const Node& node = problem.graph[id];
    text +=
        fmt::format("\n{}{} {}", to_string(node.dtype), to_string(node.shape), describe(node.kind));
    for (const NodeId operand : node.operands) {
      text += fmt::format(" %{}", numbers.try_emplace(operand, numbers.size()).first->second);
      if (problem.group.computes(operand)) continue;
      text +=
          fmt::format(" {} {}", problem.graph[operand].is<node::Constant>() ? "constant" : "stored",
                      layout_text(problem.placements[operand.number].layout));
    }
    numbers.try_emplace(id, numbers.size());
  }
  for (const Element& read : problem.group.reads) text += "\n" + to_string(read.coordinates);
  return text;
}

Launch describe_work(const Problem& problem) {
  const Graph& graph = problem.graph;
  const Group& group = problem.group;
  Launch launch;
  NodeIds nodes = group.members;
  nodes.push_back(group.root);
  for (const NodeId id : nodes) {
    const std::string& source = graph[id].source;
    if (!source.empty() && std::ranges::count(launch.sources, source) == 0)
      launch.sources.push_back(source);
  }
  std::vector<Element> reductions = group.reductions;
  if (group.inner) reductions.push_back(*group.inner);
  for (const Element& reduction : reductions) {
    const Node& node = graph[reduction.node];
    const int64_t steps = element_count(node.shape) * element_count(reduced_extents(node));
    launch.flops += node.is<node::Contract>() ? 2 * steps : steps;
  }
  launch.bytes_moved = element_count(group.domain) * bytes(problem.destination.layout.dtype);
  std::set<NodeId> counted;
  for (const Element& read : group.reads) {
    if (!counted.insert(read.node).second) continue;
    const Layout& layout = problem.placements[read.node.number].layout;
    const int64_t reduced = read.within ? element_count(reduced_extents(graph[read.within])) : 1;
    const int64_t size =
        std::min({element_count(graph[read.node].shape), element_count(layout.extents),
                  element_count(group.domain) * reduced});
    const auto* weights = graph[read.node].as<node::Weights>();
    launch.bytes_moved += weights ? weights->packed->storage.size() / layout.extents[1].high() *
                                        size / layout.extents[0].high()
                                  : size * bytes(layout.dtype);
  }
  return launch;
}

Launch describe_work(std::span<const Problem> chain) {
  Launch all;
  for (const Problem& problem : chain) {
    const Launch part = describe_work(problem);
    for (const std::string& source : part.sources) {
      if (std::ranges::count(all.sources, source) == 0) all.sources.push_back(source);
    }
    all.flops += part.flops;
    all.bytes_moved += part.bytes_moved;
    const int64_t passed = element_count(problem.root().shape) * bytes(problem.root().dtype);
    if (&problem != &chain.back()) all.bytes_moved -= 2 * passed;
  }
  all.bytes_moved = std::max<int64_t>(all.bytes_moved, 0);
  return all;
}

}  // namespace ingot
