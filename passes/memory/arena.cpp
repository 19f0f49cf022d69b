// Each buffer in turn takes the lowest offset that is free for all its life. The largest go first,
// and a thorough search then changes the turns for as long as that does no harm.
#include "passes/memory/arena.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "ir/index.h"

namespace ingot {
namespace {

class Packer {
 public:
  Packer(std::span<Allocation> allocations, int64_t alignment)
      : allocations_(allocations), alignment_(alignment) {}

  /// Gives the arena's size.
  int64_t place(const std::vector<size_t>& turns) {
    int64_t size = 0;
    for (size_t turn = 0; turn < turns.size(); ++turn) {
      Allocation& next = allocations_[turns[turn]];
      next.offset = lowest_offset(turns[turn], std::span(turns).first(turn));
      size = std::max(size, round_up(next.offset + next.bytes, alignment_));
    }
    return size;
  }

 private:
  /// How far `upper` must start after `lower`, if it does not lie before it.
  int64_t distance(size_t lower, size_t upper) const {
    const Allocation& a = allocations_[lower];
    const auto lead = a.leads.find(upper);
    return lead == a.leads.end() ? a.bytes : std::min(a.bytes, lead->second);
  }

  int64_t lowest_offset(size_t next, std::span<const size_t> placed) {
    const Allocation& a = allocations_[next];
    taken_.clear();
    for (const size_t other : placed) {
      const Allocation& b = allocations_[other];
      if ((b.last < a.first || a.last < b.first) && !(a.is_port && b.is_port)) continue;
      taken_.emplace_back(b.offset - distance(next, other), b.offset + distance(other, next));
    }
    std::ranges::sort(taken_);
    int64_t offset = 0;
    for (const auto& [after, before] : taken_) {
      if (offset <= after) break;
      offset = std::max(offset, round_up(before, alignment_));
    }
    return offset;
  }

  std::span<Allocation> allocations_;
  int64_t alignment_;
  std::vector<std::pair<int64_t, int64_t>> taken_;  // offsets strictly between these are no use
};

}  // namespace

int64_t pack_arena(std::span<Allocation> allocations, int64_t alignment, bool thorough) {
  std::vector<size_t> turns(allocations.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::ranges::sort(turns, {}, [&](size_t i) { return std::pair(-allocations[i].bytes, i); });
  Packer packer(allocations, alignment);
  int64_t best = packer.place(turns);
  if (!thorough || turns.size() < 2) return best;

  constexpr size_t most_comparisons = 20'000'000;
  const size_t pairs = turns.size() * turns.size();
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): builds must be reproducible
  for (size_t tries = std::min(8 * pairs, most_comparisons / pairs); tries > 0; --tries) {
    std::vector<size_t> changed = turns;
    const auto pick = [&] { return static_cast<ptrdiff_t>(random() % turns.size()); };
    const size_t moved = changed[pick()];
    std::erase(changed, moved);
    changed.insert(changed.begin() + pick(), moved);
    const int64_t size = packer.place(changed);
    if (size > best) continue;
    best = size;
    turns = std::move(changed);
  }
  return packer.place(turns);
}

}  // namespace ingot
