// A vector becomes one variable a lane, which is how GPUs hold it anyway; only memory accesses use
// OpenCL's vector types. No barrier is written under a condition, or in a loop that may be skipped:
// OpenCL allows both if all work-items agree, but PoCL may then hang or give wrong results.
#include "emitters/opencl/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <set>
#include <span>
#include <utility>

#include "emitters/opencl/expression.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace in = instruction;

constexpr int widest_access = 16;

std::string space_name(const Type& pointer) {
  return pointer.space == AddressSpace::shared ? "__local" : "__global";
}

std::string declared_type(const Type& type) {
  return type.is_pointer() ? space_name(type) + " uchar*" : opencl::type_name(type.element);
}

using Instructions = std::span<const Instruction>;

bool has_barrier(const Instruction& instruction) {
  return instruction.is<in::Barrier>() ||
         std::ranges::any_of(instruction.blocks, [](const Block& block) {
           return std::ranges::any_of(block.instructions, has_barrier);
         });
}

void add_uses(Instructions instructions, const Values& yields, std::set<int>& used) {
  for (const Value yield : yields) used.insert(yield.number);
  for (const Instruction& instruction : instructions) {
    for (const Value operand : instruction.operands) used.insert(operand.number);
    for (const Block& block : instruction.blocks) add_uses(block.instructions, block.yields, used);
  }
}

/// The results of `run` that are needed after it.
Values live_results(Instructions run, Instructions later, const Values& yields) {
  std::set<int> used;
  add_uses(later, yields, used);
  Values live;
  for (const Instruction& instruction : run) {
    std::ranges::copy_if(instruction.results, std::back_inserter(live),
                         [&](Value result) { return used.contains(result.number); });
  }
  return live;
}

/// An empty condition always holds.
std::string both(const std::string& condition, const std::string& more) {
  return condition.empty() ? more : condition + " && " + more;
}

class KernelWriter {
 public:
  explicit KernelWriter(const Kernel& kernel) : kernel_(kernel), lanes_(kernel.types.size()) {}

  std::string run() {
    line("__kernel __attribute__((reqd_work_group_size({}, {}, {})))", kernel_.block[0],
         kernel_.block[1], kernel_.block[2]);
    line("void {}({}) {{", kernel_.name, parameter_list());
    if (kernel_.shared_bytes > 0) {
      line("  __local uint4 shared[{}] __attribute__((aligned(128)));",
           (kernel_.shared_bytes + widest_access - 1) / widest_access);
    }
    write(kernel_.body, {});
    line("}}");
    return std::move(text_);
  }

 private:
  /// A name or a literal for each lane.
  using Lanes = std::vector<std::string>;

  /// Lanes that one access moves.
  struct Piece {
    int first;
    int lanes;
    std::string type;
    std::string place;  // an lvalue
    std::string mask;   // empty for none
  };

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + '\n';
  }

  std::string parameter_list() const {
    std::string list;
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      if (const Parameter& parameter = kernel_.parameters[i]; parameter.is_image) {
        list += fmt::format(",\n    __{}_only image2d_t image{}",
                            parameter.writes ? "write" : "read", i);
        continue;
      }
      // Written buffers may be one allocation, but no byte is reached through two of them.
      list += fmt::format(",\n    __global {}uchar* restrict buffer{}, ulong offset{}",
                          kernel_.parameters[i].writes ? "" : "const ", i, i);
    }
    for (int i = 0; i < kernel_.counters; ++i) list += fmt::format(",\n    int counter{}", i);
    return list.empty() ? "void" : list.substr(1);
  }

  const Lanes& lanes(Value value) const { return lanes_.at(value.number); }
  /// A scalar stands for every lane.
  const std::string& lane(Value value, size_t position = 0) const {
    return lanes(value).at(lanes(value).size() == 1 ? 0 : position);
  }

  std::string variable(const std::string& type, const std::string& initial) {
    std::string name = fmt::format("v{}", variables_++);
    line("{} {}{}{};", type, name, initial.empty() ? "" : " = ", initial);
    return name;
  }

  /// Gives the value a new variable for each expression.
  void define(Value value, Lanes expressions) {
    const std::string type = declared_type(kernel_.type(value));
    for (std::string& expression : expressions) expression = variable(type, expression);
    lanes_[value.number] = std::move(expressions);
  }

  /// Writes a block one level deeper, and assigns its yields to `destinations`.
  void write(const Block& block, const Values& destinations) {
    ++depth_;
    for (const Instruction& instruction : block.instructions) write(instruction);
    assign(destinations, block.yields);
    --depth_;
  }

  void assign(const Values& destinations, const Values& yields) {
    // A yield may be another destination's old value, so all are read before any is written.
    std::vector<std::pair<std::string, std::string>> assignments;
    for (size_t i = 0; i < destinations.size(); ++i) {
      const Lanes& to = lanes(destinations[i]);
      for (size_t k = 0; k < to.size(); ++k) {
        std::string from = lane(yields[i], k);
        const bool overwritten = std::ranges::any_of(
            assignments, [&](const auto& earlier) { return earlier.first == from; });
        if (overwritten) from = variable(declared_type(kernel_.type(destinations[i])), from);
        assignments.emplace_back(to[k], from);
      }
    }
    for (const auto& [to, from] : assignments) line("{} = {};", to, from);
  }

  void write(const Instruction& instruction) {
    const Values& operands = instruction.operands;
    const Value result = instruction.results.empty() ? Value{} : instruction.results[0];
    if (const auto* literal = instruction.as<in::Literal>()) {
      lanes_[result.number] = Lanes(kernel_.type(result).lanes, opencl::literal(literal->value));
      literals_.insert(result.number);
    } else if (const auto* launch = instruction.as<in::Builtin>()) {
      if (kernel_.type(result).space == AddressSpace::image) {
        lanes_[result.number] = {fmt::format("image{}", launch->number)};  // no variable holds one
      } else {
        define(result, {builtin(*launch)});
      }
    } else if (const auto* how = instruction.as<in::Compute>()) {
      define(result, how->op == Op::bitcast ? bitcast(operands[0], kernel_.type(result))
                                            : compute(*how, operands, kernel_.type(result)));
    } else if (const auto* swizzle = instruction.as<in::Swizzle>()) {
      Lanes all;
      for (const Value part : operands)
        all.insert(all.end(), lanes(part).begin(), lanes(part).end());
      for (const int pick : swizzle->picks) lanes_[result.number].push_back(all.at(pick));
    } else if (instruction.is<in::Advance>()) {
      define(result, {fmt::format("{} + {}", lane(operands[0]), lane(operands[1]))});
    } else if (const auto* read = instruction.as<in::Load>()) {
      load(result, operands, read->alignment);
    } else if (const auto* written = instruction.as<in::Store>()) {
      store(operands, written->alignment);
    } else if (instruction.is<in::ReadImage>()) {
      read_image(result, operands);
    } else if (instruction.is<in::WriteImage>()) {
      line("write_imagef({}, {}, (float4)({}));", lane(operands[0]), pixel_place(operands),
           fmt::join(lanes(operands[3]), ", "));
    } else if (instruction.is<in::Loop>()) {
      loop(instruction);
    } else if (instruction.is<in::Branch>()) {
      branch(instruction);
    } else if (instruction.is<in::Barrier>()) {
      line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
    } else if (instruction.is<in::AtomicAdd>()) {
      line("mem_fence(CLK_GLOBAL_MEM_FENCE);");
      define(result, {fmt::format("atomic_add((volatile __global int*){}, {})", lane(operands[0]),
                                  lane(operands[1]))});
      line("mem_fence(CLK_GLOBAL_MEM_FENCE);");
    } else if (!instruction.is<in::Prefetch>()) {
      bug("kernel {} has a warp-level instruction, which OpenCL lacks", kernel_.name);
    }
  }

  std::string builtin(const in::Builtin& builtin) const {
    using Kind = in::Builtin::Kind;
    switch (builtin.kind) {
      case Kind::argument:
        return fmt::format("(__global uchar*)buffer{0} + offset{0}", builtin.number);
      case Kind::counter: return fmt::format("counter{}", builtin.number);
      case Kind::block: return fmt::format("get_group_id({})", builtin.number);
      case Kind::thread: return fmt::format("get_local_id({})", builtin.number);
      case Kind::shared: return "(__local uchar*)shared";
      default: bug("kernel {} asks a GPU for a CPU's tiles", kernel_.name);
    }
  }

  Lanes compute(const in::Compute& how, const Values& operands, const Type& type) const {
    Lanes results;
    for (int k = 0; k < type.lanes; ++k) {
      Lanes inputs;
      for (const Value operand : operands) inputs.push_back(lane(operand, k));
      results.push_back(
          opencl::compute(how, kernel_.type(operands.back()).element, type.element, inputs));
    }
    return results;
  }

  /// The first lane is the lowest, as in the memory of every device that we target.
  Lanes bitcast(Value value, const Type& type) const {
    const DType from = kernel_.type(value).element;
    const int from_size = bytes(from);
    const int size = bytes(type.element);
    const std::string bits_type = opencl::bits_type_name(size);
    const auto bits_at = [&](int byte) {
      return opencl::to_bits(lane(value, byte / from_size), from);
    };
    Lanes results;
    for (int start = 0; start < type.lanes * size; start += size) {
      std::string bits = bits_at(start);
      if (size < from_size) bits += fmt::format(" >> {}", 8 * (start % from_size));
      for (int byte = from_size; byte < size; byte += from_size) {
        bits += fmt::format(" | ({}){} << {}", bits_type, bits_at(start + byte), 8 * byte);
      }
      if (size != from_size) bits = fmt::format("({})({})", bits_type, bits);
      results.push_back(opencl::from_bits(bits, type.element));
    }
    return results;
  }

  /// The widest accesses that the alignment allows, or single lanes under a vector mask. All are
  /// of unsigned integers, so that C's aliasing rules do not tell floats from their bits.
  std::vector<Piece> split(Value pointer, const Type& type, int alignment, Value mask) const {
    const int size = bytes(type.element);
    const bool by_lane = mask && kernel_.type(mask).lanes > 1;
    const int widest = std::min(alignment & -alignment, widest_access);
    const unsigned most = by_lane ? 1 : std::max(1, widest / size);
    std::vector<Piece> pieces;
    for (int first = 0; first < type.lanes; first += pieces.back().lanes) {
      const int count =
          static_cast<int>(std::bit_floor(std::min<unsigned>(most, type.lanes - first)));
      const std::string name =
          opencl::bits_type_name(size) + (count > 1 ? std::to_string(count) : "");
      const std::string address =
          first == 0 ? lane(pointer) : fmt::format("({} + {})", lane(pointer), first * size);
      pieces.push_back(
          {first, count, name,
           fmt::format("*({} {}*){}", space_name(kernel_.type(pointer)), name, address),
           mask ? lane(mask, first) : ""});
    }
    return pieces;
  }

  void load(Value result, const Values& operands, int alignment) {
    const Type& type = kernel_.type(result);
    const Value mask = operands.size() > 1 ? operands[1] : Value{};
    for (const Piece& piece : split(operands[0], type, alignment, mask)) {
      const std::string bits = variable(
          piece.type,
          mask ? fmt::format("{} ? {} : ({})0", piece.mask, piece.place, piece.type) : piece.place);
      for (int k = 0; k < piece.lanes; ++k) {
        const std::string element = piece.lanes == 1 ? bits : fmt::format("{}.s{:x}", bits, k);
        lanes_[result.number].push_back(
            variable(declared_type(type), opencl::from_bits(element, type.element)));
      }
    }
  }

  void store(const Values& operands, int alignment) {
    const Type& type = kernel_.type(operands[1]);
    const Value mask = operands.size() > 2 ? operands[2] : Value{};
    for (const Piece& piece : split(operands[0], type, alignment, mask)) {
      std::string elements;
      for (int k = 0; k < piece.lanes; ++k) {
        elements += k == 0 ? "" : ", ";
        elements += opencl::to_bits(lane(operands[1], piece.first + k), type.element);
      }
      line("{}{} = ({})({});", mask ? fmt::format("if ({}) ", piece.mask) : "", piece.place,
           piece.type, elements);
    }
  }

  std::string pixel_place(const Values& operands) const {
    return fmt::format("(int2)({}, {})", lane(operands[1]), lane(operands[2]));
  }

  void read_image(Value result, const Values& operands) {
    const std::string pixel =
        variable("float4", fmt::format("read_imagef({}, ingot_sampler, {})", lane(operands[0]),
                                       pixel_place(operands)));
    for (const char channel : {'x', 'y', 'z', 'w'})
      lanes_[result.number].push_back(fmt::format("{}.{}", pixel, channel));
  }

  /// Gives the name of its counter.
  std::string declare_loop(const Instruction& instruction) {
    const Block& body = instruction.blocks[0];
    for (size_t i = 0; i < instruction.results.size(); ++i) {
      define(instruction.results[i], lanes(instruction.operands[i + 2]));
      lanes_[body.arguments[i + 1].number] = lanes(instruction.results[i]);
    }
    lanes_[body.arguments[0].number] = {fmt::format("i{}", variables_++)};
    return lane(body.arguments[0]);
  }

  void loop(const Instruction& instruction) {
    const Values& operands = instruction.operands;
    const bool always_runs =
        literals_.contains(operands[0].number) && literals_.contains(operands[1].number);
    if (!always_runs && has_barrier(instruction)) return loop_with_barriers(instruction, "");
    const std::string counter = declare_loop(instruction);
    line("for ({0} {1} = {2}; {1} < {3}; ++{1}) {{", declared_type(kernel_.type(operands[0])),
         counter, lane(operands[0]), lane(operands[1]));
    write(instruction.blocks[0], instruction.results);
    line("}}");
  }

  void branch(const Instruction& instruction) {
    if (has_barrier(instruction)) return branch_with_barriers(instruction, "");
    for (const Value result : instruction.results)
      define(result, Lanes(kernel_.type(result).lanes));
    line("if ({}) {{", lane(instruction.operands[0]));
    write(instruction.blocks[0], instruction.results);
    if (!instruction.results.empty() || !instruction.blocks[1].instructions.empty()) {
      line("}} else {{");
      write(instruction.blocks[1], instruction.results);
    }
    line("}}");
  }

  void define_as_zero(Value value) { define(value, Lanes(kernel_.type(value).lanes, "0")); }

  /// Writes a block whose barriers are always reached, and whose other work needs the condition.
  void write_predicated(const Block& block, const Values& destinations,
                        const std::string& condition) {
    Instructions rest = block.instructions;
    for (auto next = std::ranges::find_if(rest, has_barrier); next != rest.end();
         next = std::ranges::find_if(rest, has_barrier)) {
      const Instructions run(rest.begin(), next);
      write_if(condition, run, live_results(run, {next, rest.end()}, block.yields));
      if (next->is<in::Loop>()) loop_with_barriers(*next, condition);
      if (next->is<in::Branch>()) branch_with_barriers(*next, condition);
      if (next->is<in::Barrier>()) write(*next);
      rest = {next + 1, rest.end()};
    }
    if (rest.empty() && destinations.empty()) return;
    when(condition, [&] {
      for (const Instruction& instruction : rest) write(instruction);
      assign(destinations, block.yields);
    });
  }

  /// The `live` results are copied to variables that outlast the `if`.
  void write_if(const std::string& condition, Instructions run, const Values& live) {
    if (run.empty()) return;
    std::vector<Lanes> outer;
    for (const Value value : live) {
      define_as_zero(value);
      outer.push_back(std::exchange(lanes_[value.number], {}));
    }
    when(condition, [&] {
      for (const Instruction& instruction : run) write(instruction);
      for (size_t i = 0; i < live.size(); ++i) {
        for (size_t k = 0; k < outer[i].size(); ++k)
          line("{} = {};", outer[i][k], lane(live[i], k));
        lanes_[live[i].number] = outer[i];
      }
    });
  }

  void when(const std::string& condition, const std::function<void()>& body) {
    line("if ({}) {{", condition);
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  /// In place of no trips, it makes one that does nothing.
  void loop_with_barriers(const Instruction& instruction, const std::string& condition) {
    const Values& operands = instruction.operands;
    const std::string counter = declare_loop(instruction);
    const std::string end = lane(operands[1]);
    line("{} {} = {};", declared_type(kernel_.type(operands[0])), counter, lane(operands[0]));
    const std::string runs = variable("bool", both(condition, counter + " < " + end));
    line("do {{");
    ++depth_;
    write_predicated(instruction.blocks[0], instruction.results, runs);
    --depth_;
    line("}} while (++{} < {} && {});", counter, end, runs);
  }

  void branch_with_barriers(const Instruction& instruction, const std::string& condition) {
    for (const Value result : instruction.results) define_as_zero(result);
    const std::string test = lane(instruction.operands[0]);
    write_predicated(instruction.blocks[0], instruction.results, both(condition, test));
    write_predicated(instruction.blocks[1], instruction.results, both(condition, "!" + test));
  }

  const Kernel& kernel_;
  std::set<int> literals_;
  std::vector<Lanes> lanes_;
  std::string text_;
  int depth_ = 0;
  int variables_ = 0;
};

bool has_images(const Kernel& kernel) {
  return std::ranges::any_of(kernel.parameters, &Parameter::is_image);
}

bool uses_f64(const Kernel& kernel, const Block& block) {
  return std::ranges::any_of(block.instructions, [&](const Instruction& instruction) {
    return std::ranges::any_of(instruction.results,
                               [&](Value v) { return kernel.type(v).element == DType::f64; }) ||
           std::ranges::any_of(instruction.blocks,
                               [&](const Block& inner) { return uses_f64(kernel, inner); });
  });
}

}  // namespace

std::string opencl_source(std::span<const Kernel> kernels) {
  std::string source = opencl::prelude(std::ranges::any_of(
      kernels, [](const Kernel& kernel) { return uses_f64(kernel, kernel.body); }));
  if (std::ranges::any_of(kernels, has_images)) {
    // Clamping gives the border's colour, which for RGBA is zero in every channel.
    source +=
        "__constant sampler_t ingot_sampler =\n"
        "    CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;\n";
  }
  for (const Kernel& kernel : kernels) source += "\n" + KernelWriter(kernel).run();
  return source;
}

}  // namespace ingot
