#include "ir/kernel.h"

#include <algorithm>

#include "ir/error.h"

namespace ingot {
namespace {

using namespace instruction;

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), visible_(kernel.types.size()) {}

  void check(const Block& block) {
    show(block.arguments, true);
    for (const Instruction& i : block.instructions) {
      are_visible(i.operands);
      for (const Block& inner : i.blocks) check(inner);
      check_types(i);
      show(i.results, true);
    }
    are_visible(block.yields);
    show(block.arguments, false);
    for (const Instruction& i : block.instructions) show(i.results, false);
  }

 private:
  const Type& type(Value value) const { return kernel_.type(value); }

  void show(const Values& values, bool visible) {
    for (const Value value : values) visible_.at(value.number) = visible;
  }

  void are_visible(const Values& values) const {
    for (const Value value : values)
      expect(value && visible_.at(value.number), "a value is visible");
  }

  void same_types(const Values& values, size_t first, const Values& others) const {
    expect(values.size() == first + others.size(), "a block's values match in number");
    for (size_t k = 0; k < others.size(); ++k) {
      expect(type(values[first + k]) == type(others[k]), "a block's values match in type");
    }
  }

  void is_condition(Value value, int lanes) const {
    const Type& given = type(value);
    expect(given.element == DType::boolean && (given.lanes == 1 || given.lanes == lanes),
           "a condition is one boolean, or one a lane");
  }

  void check_compute(const Instruction& i, Op op) const {
    if (!is_primitive(op)) bug("'{}' reached a kernel unexpanded", info(op).name);
    const Type& result = type(i.results.at(0));
    const Type& last = type(i.operands.back());
    if (op == Op::select) is_condition(i.operands[0], result.lanes);
    for (size_t k = op == Op::select ? 1 : 0; k < i.operands.size(); ++k) {
      if (type(i.operands[k]) != last) bug("the operands of '{}' differ in type", info(op).name);
    }
    expect(op == Op::bitcast || result.lanes == last.lanes, "an operation keeps its lanes");
  }

  void check_pixel(const Instruction& i) const {
    const Value pixel = i.is<ReadImage>() ? i.results.at(0) : i.operands.at(3);
    expect(type(i.operands.at(0)).space == AddressSpace::image &&
               type(i.operands.at(1)) == Type{DType::i32} &&
               type(i.operands.at(2)) == Type{DType::i32} && type(pixel) == Type{DType::f32, 4},
           "a pixel is four f32 at two i32 coordinates of an image");
  }

  void check_types(const Instruction& i) const {
    if (const auto* compute = i.as<Compute>()) {
      check_compute(i, compute->op);
    } else if (const auto* swizzle = i.as<Swizzle>()) {
      int lanes = 0;
      for (const Value part : i.operands) {
        expect(type(part).element == type(i.results[0]).element, "a swizzle has one element type");
        lanes += type(part).lanes;
      }
      expect(std::ranges::max(swizzle->picks) < lanes, "a swizzle picks lanes that exist");
    } else if (i.is<Load>() || i.is<Store>()) {
      const size_t mask = i.is<Load>() ? 1 : 2;
      const Value data = i.is<Load>() ? i.results.at(0) : i.operands.at(1);
      expect(type(i.operands.at(0)).is_pointer(), "memory is reached through a pointer");
      if (i.operands.size() > mask) is_condition(i.operands[mask], type(data).lanes);
    } else if (i.is<ReadImage>() || i.is<WriteImage>()) {
      check_pixel(i);
    } else if (i.is<Loop>()) {
      same_types(i.operands, 2, i.results);
      same_types(i.blocks.at(0).arguments, 1, i.results);
      same_types(i.blocks.at(0).yields, 0, i.results);
    } else if (i.is<Branch>()) {
      is_condition(i.operands.at(0), 1);
      for (const Block& side : i.blocks) same_types(side.yields, 0, i.results);
    }
  }

  const Kernel& kernel_;
  std::vector<bool> visible_;
};

std::string describe(const Literal& i) {
  return fmt::format("{} (0x{:x})", to_string(i.value), i.value.bits);
}

std::string describe(const Builtin& i) {
  constexpr std::array names{"argument", "counter", "tile_begin", "tile_end",
                             "scratch",  "block",   "thread",     "shared"};
  return fmt::format("{}.{}", names.at(static_cast<size_t>(i.kind)), i.number);
}

std::string describe(const Swizzle& i) {
  std::string text = "swizzle";
  for (const int pick : i.picks) text += fmt::format(".{}", pick);
  return text;
}

std::string describe(const Compute& i) {
  return fmt::format("{}{}", info(i.op).name, i.no_overflow ? ".exact" : "");
}

std::string describe(const Advance&) { return "advance"; }
std::string describe(const Load& i) { return fmt::format("load.align{}", i.alignment); }
std::string describe(const Store& i) { return fmt::format("store.align{}", i.alignment); }
std::string describe(const ReadImage&) { return "read_image"; }
std::string describe(const WriteImage&) { return "write_image"; }
std::string describe(const Prefetch& i) { return fmt::format("prefetch.l{}", i.cache_level); }
std::string describe(const Dot& i) { return fmt::format("dot.{}", i.row.name); }
std::string describe(const AmxZero& i) { return fmt::format("amx_zero.{}", i.tile); }
std::string describe(const AmxLoad& i) { return fmt::format("amx_load.{}", i.tile); }
std::string describe(const AmxStore& i) { return fmt::format("amx_store.{}", i.tile); }
std::string describe(const AmxDot& i) {
  return fmt::format("amx_dot.{}.{}.{}.{}", i.row.name, i.sums, i.a, i.b);
}
std::string describe(const WidenBytes& i) { return i.odd ? "widen.odd" : "widen.even"; }
std::string describe(const LookUp&) { return "look_up"; }
std::string describe(const MultiplyHigh&) { return "multiply_high"; }
std::string describe(const Loop&) { return "loop"; }
std::string describe(const Branch&) { return "branch"; }
std::string describe(const Barrier&) { return "barrier"; }
std::string describe(const NamedBarrier& i) {
  return fmt::format("barrier.{}.{}", i.waits ? "wait" : "arrive", i.threads);
}
std::string describe(const ShuffleXor& i) { return fmt::format("shuffle_xor.{}", i.mask); }
std::string describe(const AsyncCopy& i) { return fmt::format("async_copy.{}", i.bytes); }
std::string describe(const AsyncCommit&) { return "async_commit"; }
std::string describe(const AsyncWait& i) { return fmt::format("async_wait.{}", i.pending); }
std::string describe(const LoadMatrix& i) { return i.transpose ? "load_matrix.t" : "load_matrix"; }
std::string describe(const Mma& i) {
  return fmt::format("mma.{}.{}", to_string(i.left), to_string(i.right));
}
std::string describe(const PairFma& i) { return fmt::format("fma.{}x2", to_string(i.operand)); }
std::string describe(const WarpgroupMma& i) {
  return fmt::format("wg{}.{}{}", describe(i.operands), i.right_column_stride,
                     i.accumulates ? "" : ".fresh");
}
std::string describe(const AwaitWarpgroup& i) {
  return fmt::format("await_warpgroup.{}", i.pending);
}
std::string describe(const SetRegisters& i) { return fmt::format("set_registers.{}", i.count); }
std::string describe(const MbarrierArrive& i) {
  return i.after_copies ? "mbarrier_arrive.after_copies" : "mbarrier_arrive";
}
std::string describe(const AsyncFence&) { return "async_fence"; }
std::string describe(const MbarrierInit&) { return "mbarrier_init"; }
std::string describe(const BulkCopy& i) { return fmt::format("bulk_copy.{}", i.bytes); }
std::string describe(const MbarrierWait&) { return "mbarrier_wait"; }
std::string describe(const Exp2&) { return "power_of_two"; }
std::string describe(const Reciprocal&) { return "reciprocal"; }
std::string describe(const ReadClock&) { return "read_clock"; }
std::string describe(const AtomicAdd&) { return "atomic_add"; }
std::string describe(const LaunchDependents&) { return "launch_dependents"; }
std::string describe(const AwaitPredecessors&) { return "await_predecessors"; }

std::string uses(const Values& values) {
  std::string text;
  for (const Value value : values) text += fmt::format(" v{}", value.number);
  return text;
}

std::string definitions(const Kernel& kernel, const Values& values) {
  std::string text;
  for (const Value value : values) {
    const Type& type = kernel.type(value);
    std::string name(to_string(type.element));
    if (type.is_pointer()) name = type.space == AddressSpace::global ? "global" : "shared";
    if (type.space == AddressSpace::image) name = "image";
    if (type.lanes > 1) name += fmt::format("x{}", type.lanes);
    text += fmt::format("v{}:{} ", value.number, name);
  }
  return text;
}

void print(const Kernel& kernel, const Block& block, const std::string& indent, std::string& text) {
  for (const Instruction& i : block.instructions) {
    text += indent + definitions(kernel, i.results) + (i.results.empty() ? "" : "= ");
    text += std::visit([](const auto& kind) { return describe(kind); }, i.kind) + uses(i.operands);
    for (const Block& inner : i.blocks) {
      text += " { " + definitions(kernel, inner.arguments) + "\n";
      print(kernel, inner, indent + "  ", text);
      text += indent + "}";
    }
    text += "\n";
  }
  if (!block.yields.empty()) text += indent + "yield" + uses(block.yields) + "\n";
}

}  // namespace

bool is_primitive(Op op) {
  constexpr std::array expanded{Op::exp,
                                Op::expm1,
                                Op::log,
                                Op::log1p,
                                Op::pow,
                                Op::tanh,
                                Op::sigmoid,
                                Op::erf,
                                Op::sin,
                                Op::cos,
                                Op::atan,
                                Op::multiply_high,
                                Op::requantize_double_rounding,
                                Op::requantize_single_rounding};
  return std::ranges::count(expanded, op) == 0;
}

void verify(const Kernel& kernel) {
  try {
    Verifier(kernel).check(kernel.body);
    for (const Parameter& p : kernel.parameters)
      expect(!(p.is_image && p.reads && p.writes), "no image is both read and written");
  } catch (const Bug& broken) {
    bug("kernel {}: {}", kernel.name, broken.what());
  }
}

std::string to_string(const Kernel& kernel) {
  std::string text = "parameters";
  for (const Parameter& parameter : kernel.parameters) {
    text += fmt::format(" {}{}", parameter.reads ? "r" : "-", parameter.writes ? "w" : "-");
  }
  const auto& [grid, block] = std::pair(kernel.grid, kernel.block);
  text +=
      fmt::format("; counters {}; tiles {}; scratch {}; grid {},{},{}; block {},{},{}; shared {}\n",
                  kernel.counters, kernel.tiles, kernel.scratch_bytes, grid[0], grid[1], grid[2],
                  block[0], block[1], block[2], kernel.shared_bytes);
  if (kernel.loose) text += "loose\n";
  if (kernel.resident_blocks > 0) text += fmt::format("resident {}\n", kernel.resident_blocks);
  print(kernel, kernel.body, "  ", text);
  return text;
}

}  // namespace ingot
