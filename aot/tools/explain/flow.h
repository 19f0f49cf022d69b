// Which definition of a register an instruction sees. PTX may assign a register many times, so this
// views a function as static single assignment: where paths meet with different definitions, the
// answer is that meeting, never one of them.
#pragma once

#include <compare>
#include <map>
#include <vector>

#include "aot/tools/explain/function.h"

namespace ingot::ptx {

struct Origin {
  enum class Kind { entry, instruction, merge };
  Kind kind = Kind::entry;
  size_t position = 0;  // of the instruction, or of the first one after the paths meet

  auto operator<=>(const Origin&) const = default;
};

struct Arrival {
  bool is_carried = false;  // it comes by a branch back to the head of a loop
  Origin origin;

  auto operator<=>(const Arrival&) const = default;
};

class Flow {
 public:
  explicit Flow(const Function& function);

  bool is_reachable(size_t position) const { return blocks_[block_of_[position]].rank >= 0; }
  /// The positions of the instructions that write a register, in order.
  const std::vector<size_t>& writers(int register_number) const {
    return writers_[register_number];
  }

  /// What a register holds just before a reachable instruction.
  Origin before(int register_number, size_t position);
  /// The different definitions that meet in a merge, with the carried ones last.
  std::vector<Arrival> arrivals(int register_number, const Origin& merge);

 private:
  /// Block 0 is empty, and comes before the first instruction.
  struct Block {
    size_t begin = 0;
    size_t end = 0;
    std::vector<int> successors;
    std::vector<int> predecessors;  // the reachable ones
    int rank = -1;                  // in reverse postorder, if it is reachable
    int dominator = -1;
    std::vector<int> frontier;
    int first = 0;  // it dominates the blocks whose `first` is in [first, first + dominated)
    int dominated = 1;
  };

  /// A block that writes a register, or where its definitions meet.
  struct Site {
    int block;
    bool merges = false;
  };

  void find_blocks(const Function& function);
  std::vector<int> rank_blocks();
  void find_dominators(const std::vector<int>& order);
  void find_frontiers(const std::vector<int>& order);
  /// By their blocks' `first`.
  const std::map<int, Site>& sites_of(int register_number);
  Origin last_origin(int register_number, int block, size_t end);

  std::vector<Block> blocks_;
  std::vector<int> block_of_;  // each position, and the one after the last
  std::vector<std::vector<size_t>> writers_;
  std::map<int, std::map<int, Site>> sites_;
};

}  // namespace ingot::ptx
