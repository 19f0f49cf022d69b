#include "aot/tools/explain/flow.h"

#include <algorithm>
#include <set>
#include <utility>

namespace ingot::ptx {
namespace {

bool leaves_block(const Instruction& instruction) {
  const std::string_view operation = instruction.operation();
  return !instruction.targets.empty() || operation == "ret" || operation == "exit" ||
         operation == "trap";
}

}  // namespace

Flow::Flow(const Function& function) : writers_(function.registers.size()) {
  for (size_t position = 0; position < function.instructions.size(); ++position) {
    for (const Element& result : function.instructions[position].results) {
      if (result.is_register()) writers_[result.register_number].push_back(position);
    }
  }
  find_blocks(function);
  const std::vector<int> order = rank_blocks();
  find_dominators(order);
  find_frontiers(order);
}

void Flow::find_blocks(const Function& function) {
  const size_t count = function.instructions.size();
  std::vector<bool> begins(count + 1);
  begins[0] = begins[count] = true;
  for (size_t position = 0; position < count; ++position) {
    const Instruction& instruction = function.instructions[position];
    if (leaves_block(instruction)) begins[position + 1] = true;
    for (const size_t target : instruction.targets) begins[target] = true;
  }
  blocks_.push_back({.successors = {1}});
  for (size_t position = 0; position <= count; ++position) {
    if (begins[position]) blocks_.push_back({.begin = position});
    blocks_.back().end = std::min(position + 1, count);
    block_of_.push_back(static_cast<int>(blocks_.size()) - 1);
  }
  for (Block& block : blocks_) {
    if (block.begin == block.end) continue;
    const Instruction& last = function.instructions[block.end - 1];
    if (last.guard || !leaves_block(last)) block.successors.push_back(block_of_[block.end]);
    for (const size_t target : last.targets) block.successors.push_back(block_of_[target]);
  }
}

std::vector<int> Flow::rank_blocks() {
  std::vector<int> order;
  std::vector<size_t> followed(blocks_.size());
  for (std::vector<int> path{0}; !path.empty();) {
    const int block = path.back();
    if (followed[block] == blocks_[block].successors.size()) {
      order.push_back(block);
      path.pop_back();
      continue;
    }
    const int next = blocks_[block].successors[followed[block]++];
    if (blocks_[next].predecessors.empty()) path.push_back(next);
    blocks_[next].predecessors.push_back(block);
  }
  std::ranges::reverse(order);
  for (size_t rank = 0; rank < order.size(); ++rank) blocks_[order[rank]].rank = rank;
  return order;
}

/// Cooper, Harvey and Kennedy's iteration.
void Flow::find_dominators(const std::vector<int>& order) {
  const auto common_dominator = [&](int a, int b) {
    while (a != b) {
      int& later = blocks_[a].rank > blocks_[b].rank ? a : b;
      later = blocks_[later].dominator;
    }
    return a;
  };
  blocks_[0].dominator = 0;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t rank = 1; rank < order.size(); ++rank) {
      Block& block = blocks_[order[rank]];
      int dominator = -1;
      for (const int from : block.predecessors) {
        if (blocks_[from].dominator < 0) continue;
        dominator = dominator < 0 ? from : common_dominator(dominator, from);
      }
      has_changed |= std::exchange(block.dominator, dominator) != dominator;
    }
  }
  for (size_t rank = order.size() - 1; rank > 0; --rank) {
    const Block& block = blocks_[order[rank]];
    blocks_[block.dominator].dominated += block.dominated;
  }
  std::vector<int> numbered(blocks_.size(), 1);
  for (size_t rank = 1; rank < order.size(); ++rank) {
    Block& block = blocks_[order[rank]];
    block.first = blocks_[block.dominator].first + numbered[block.dominator];
    numbered[block.dominator] += block.dominated;
  }
}

void Flow::find_frontiers(const std::vector<int>& order) {
  for (const int block : order) {
    for (int from : blocks_[block].predecessors) {
      for (; from != blocks_[block].dominator; from = blocks_[from].dominator) {
        std::vector<int>& frontier = blocks_[from].frontier;
        if (!frontier.empty() && frontier.back() == block) break;
        frontier.push_back(block);
      }
    }
  }
}

const std::map<int, Flow::Site>& Flow::sites_of(int register_number) {
  const auto [found, is_new] = sites_.try_emplace(register_number);
  std::map<int, Site>& sites = found->second;
  if (!is_new) return sites;
  std::vector<int> pending;
  const auto add = [&](int block) -> Site& {
    const auto [site, is_added] = sites.emplace(blocks_[block].first, Site{block});
    if (is_added) pending.push_back(block);
    return site->second;
  };
  for (const size_t position : writers_[register_number]) {
    if (is_reachable(position)) add(block_of_[position]);
  }
  while (!pending.empty()) {
    const int block = pending.back();
    pending.pop_back();
    for (const int meeting : blocks_[block].frontier) add(meeting).merges = true;
  }
  return sites;
}

/// Looks in the block up to `end`, and then in its dominators, the nearest first.
Origin Flow::last_origin(int register_number, int block, size_t end) {
  const std::map<int, Site>& sites = sites_of(register_number);
  const std::vector<size_t>& positions = writers_[register_number];
  const int first = blocks_[block].first;
  for (auto site = std::reverse_iterator(sites.upper_bound(first)); site != sites.rend(); ++site) {
    const Block& earlier = blocks_[site->second.block];
    if (first >= earlier.first + earlier.dominated) continue;
    const auto after =
        std::ranges::lower_bound(positions, site->second.block == block ? end : earlier.end);
    if (after != positions.begin() && after[-1] >= earlier.begin) {
      return {Origin::Kind::instruction, after[-1]};
    }
    if (site->second.merges) return {Origin::Kind::merge, earlier.begin};
  }
  return {};
}

Origin Flow::before(int register_number, size_t position) {
  return last_origin(register_number, block_of_[position], position);
}

std::vector<Arrival> Flow::arrivals(int register_number, const Origin& merge) {
  const Block& block = blocks_[block_of_[merge.position]];
  std::set<Arrival> found;
  for (const int from : block.predecessors) {
    found.insert(
        {blocks_[from].rank >= block.rank, last_origin(register_number, from, blocks_[from].end)});
  }
  return {found.begin(), found.end()};
}

}  // namespace ingot::ptx
