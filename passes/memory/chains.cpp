#include "passes/memory/chains.h"

#include <map>
#include <set>

namespace ingot {

std::vector<int> find_feeders(const Assignment& assignment, const std::vector<Buffer>& buffers) {
  const auto& [placements, tasks] = assignment;
  std::map<int, int> tenants;  // by buffer
  for (const Placement& placement : placements) ++tenants[placement.buffer];
  std::map<int, std::set<int>> readers;
  for (int i = 0; i < std::ssize(tasks); ++i) {
    if (tasks[i].kind == Task::Kind::halo) continue;
    for (const Element& read : tasks[i].group.reads)
      readers[placements[read.node.number].buffer].insert(i);
  }

  const auto computes = [&](int i) {
    return tasks[i].kind == Task::Kind::kernel && tasks[i].fills && !tasks[i].group.members.empty();
  };
  std::vector<int> feeders(tasks.size(), -1);
  for (int i = 0, previous = -1; i < std::ssize(tasks); ++i) {
    if (tasks[i].kind == Task::Kind::halo) continue;
    if (previous >= 0 && computes(previous) && computes(i)) {
      const int buffer = tasks[previous].destination.buffer;
      const bool is_private = buffers[buffer].region.space == Space::arena &&
                              tenants[buffer] == 1 && !buffers[buffer].symbol;
      if (is_private && readers[buffer] == std::set{i}) feeders[i] = previous;
    }
    previous = i;
  }
  return feeders;
}

}  // namespace ingot
