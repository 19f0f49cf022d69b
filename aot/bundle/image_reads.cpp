#include "aot/bundle/image_reads.h"

#include <algorithm>
#include <set>

namespace ingot {
namespace {

using namespace instruction;

class Counter {
 public:
  explicit Counter(const Kernel& kernel)
      : kernel_(kernel), sources_(kernel.types.size()), uses_data_(kernel.types.size()) {}

  ingot_format_image_reads run() {
    visit(kernel_.body, false);
    return {all_, static_cast<uint32_t>(gated_.size())};
  }

 private:
  void visit(const Block& block, bool is_predicated) {
    for (const Instruction& i : block.instructions) {
      // A branch without results only leaves out work, as at the end of the grid.
      for (const Block& inner : i.blocks)
        visit(inner, is_predicated || (i.is<Branch>() && !i.results.empty()));
      const bool has_data =
          std::ranges::any_of(i.operands, [&](Value v) -> bool { return uses_data_[v.number]; });
      for (const Value result : i.results)
        uses_data_[result.number] = has_data || is_float(kernel_.type(result).element);
      if (i.is<ReadImage>()) {
        sources_[i.results[0].number] = {all_};
        if (is_predicated) gated_.insert(all_);
        ++all_;
      } else if (const auto* compute = i.as<Compute>()) {
        if (compute->op == Op::select) visit_select(i);
        if (compute->op == Op::convert) pass_on(i);
      } else if (i.is<Swizzle>()) {
        pass_on(i);
      }
    }
  }

  /// A choice among the channels of one read masks none, and one by the data is an activation.
  void visit_select(const Instruction& i) {
    if (uses_data_[i.operands[0].number]) return;
    std::ranges::set_symmetric_difference(sources_[i.operands[1].number],
                                          sources_[i.operands[2].number],
                                          std::inserter(gated_, gated_.end()));
    pass_on(i);
  }

  void pass_on(const Instruction& i) {
    for (const Value operand : i.operands) {
      const std::set<uint32_t>& reads = sources_[operand.number];
      sources_[i.results[0].number].insert(reads.begin(), reads.end());
    }
  }

  const Kernel& kernel_;
  std::vector<std::set<uint32_t>> sources_;  // the reads whose channels each value holds
  std::vector<bool> uses_data_;              // whether each value depends on any float
  uint32_t all_ = 0;
  std::set<uint32_t> gated_;
};

}  // namespace

ingot_format_image_reads count_image_reads(const Kernel& kernel) { return Counter(kernel).run(); }

}  // namespace ingot
