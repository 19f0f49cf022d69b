#include "passes/schedule/cpu/tile.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

constexpr int most_vectors = 8;

/// The sums are kept as the instruction has them, for a group of its m rows at a time.
class TileWriter {
 public:
  TileWriter(KernelWriter& writer, const TileShape& shape, const MatrixInstruction& instruction,
             const TileOperands& operands)
      : w_(writer),
        b_(writer.b),
        shape_(shape),
        instruction_(instruction),
        operands_(operands),
        loaded_(shape.rows) {}

  Values write(const Shape& extents) {
    Values initial;
    for (int row = 0; row < shape_.rows; row += instruction_.m) {
      for (int v = 0; v < shape_.vectors; ++v) {
        initial.push_back(operands_.initial.empty()
                              ? b_.literal({instruction_.sums, 0}, instruction_.m * shape_.lanes)
                              : b_.join(Values(instruction_.m, operands_.initial[v])));
      }
    }
    const Values groups = loop(extents, initial);
    Values sums;
    for (int row = 0; row < shape_.rows; ++row) {
      for (int v = 0; v < shape_.vectors; ++v) {
        const Value group = groups[(row / instruction_.m * shape_.vectors) + v];
        sums.push_back(b_.extract(group, row % instruction_.m * shape_.lanes, shape_.lanes));
      }
    }
    return sums;
  }

 private:
  Values loop(const Shape& extents, const Values& initial) {
    const int64_t unroll = operands_.unroll;
    const int64_t unroll_whole = operands_.unroll_whole;
    const Summation summation = Summation::of_tile(
        instruction_.sums,
        std::max(element_count(extents) * instruction_.k, operands_.whole_depth));
    if (extents.empty() ||
        (extents.back().is_constant() && extents.back().constant() <= unroll_whole)) {
      return summation.nest(w_, extents, instruction_.k, initial, unroll_whole,
                            [&](const Indices& k, const Values& sums) { return step(k, sums); });
    }
    const Index& inner = extents.back();
    const auto take_line = [&](Indices k, const Values& carried) {
      k.emplace_back();
      const auto one = [&](const Index& position, const Values& sums) {
        k.back() = position;
        return step(k, sums);
      };
      const auto several = [&](const Index& trip, int64_t count, Values sums) {
        for (int64_t u = 0; u < count; ++u) sums = one(trip * unroll + u, sums);
        return sums;
      };
      const auto trip = [&](const Index& number, const Values& sums) {
        k.back() = number * unroll;
        if (operands_.prefetch) operands_.prefetch(k, unroll);
        return several(number, unroll, sums);
      };
      const Values most =
          summation.loop(w_, inner / unroll, unroll * instruction_.k, carried, trip);
      // Which of a load's steps an instruction takes is part of its encoding.
      if (instruction_.steps_per_load > 1)
        return several(inner / unroll, inner.constant() % unroll, most);
      return b_.loop(inner / unroll * unroll, inner, most, one);
    };
    return summation.nest(w_, {extents.begin(), extents.end() - 1}, inner.high() * instruction_.k,
                          initial, 1, take_line);
  }

  Values step(const Indices& k, Values sums) {
    Values columns;
    for (int v = 0; v < shape_.vectors; ++v)
      columns.push_back(w_.convert(operands_.columns(v, k), instruction_.b));
    auto sum = sums.begin();
    for (int row = 0; row < shape_.rows; row += instruction_.m) {
      const Value a = read_group(row, k);
      for (const Value column : columns) {
        *sum = instruction_.is_elementwise()
                   ? multiply_add(w_, a, column, *sum)
                   : b_.emit(instruction::Dot{instruction_},
                             {*sum, a, b_.bitcast(column, DType::i32)}, {b_.type(*sum)})[0];
        ++sum;
      }
    }
    b_.emit(instruction::Barrier{});  // there are no registers for the next step's loads
    return sums;
  }

  /// The instruction's A.
  Value read_group(int first, const Indices& k) {
    if (instruction_.is_elementwise())
      return b_.broadcast(w_.convert(operands_.row(first, k), instruction_.a), shape_.lanes);
    const auto phase = static_cast<int>((k.back() % instruction_.steps_per_load).constant());
    if (phase == 0) loaded_[first] = operands_.row(first, k);
    if (instruction_.m > 1) return loaded_[first];
    const Value steps =
        instruction_.k == 1 ? b_.bitcast(loaded_[first], instruction_.a) : loaded_[first];
    return b_.broadcast(b_.extract(steps, phase), shape_.lanes);
  }

  KernelWriter& w_;
  Builder& b_;
  const TileShape& shape_;
  const MatrixInstruction& instruction_;
  const TileOperands& operands_;
  Values loaded_;  // each row's latest words
};

/// Short sums in f16, which are then added up in f32.
Values multiply_in_blocks(KernelWriter& w, const TileShape& shape,
                          const MatrixInstruction& instruction, int64_t depth,
                          const TileOperands& operands) {
  const auto add_block = [&](const Index& block, int64_t length, Values totals) {
    const auto moved = [&](const Indices& k) { return Indices{block * longest_f16_sum + k[0]}; };
    TileOperands part = operands;
    part.row = [&](int row, const Indices& k) { return operands.row(row, moved(k)); };
    part.columns = [&](int vector, const Indices& k) { return operands.columns(vector, moved(k)); };
    if (operands.prefetch)
      part.prefetch = [&](const Indices& k, int64_t steps) { operands.prefetch(moved(k), steps); };
    const Values sums = TileWriter(w, shape, instruction, part).write({length});
    for (size_t i = 0; i < sums.size(); ++i)
      totals[i] = w.apply(Op::add, {totals[i], w.convert(sums[i], DType::f32)});
    return totals;
  };
  const int64_t blocks = depth / longest_f16_sum;
  const Values zeros(int64_t{shape.rows} * shape.vectors,
                     w.b.literal({DType::f32, 0}, shape.lanes));
  const Values most = Summation::of_tile(DType::f32, blocks)
                          .loop(w, blocks, 1, zeros, [&](const Index& block, const Values& totals) {
                            return add_block(block, longest_f16_sum, totals);
                          });
  return depth % longest_f16_sum == 0 ? most : add_block(blocks, depth % longest_f16_sum, most);
}

}  // namespace

std::vector<TileShape> tile_shapes(const Target& target, const MatrixInstruction& instruction,
                                   int64_t m, int64_t n, int most_rows) {
  // A load that serves several steps stays in a register. Otherwise all rows take turns in one.
  const int kept = instruction.steps_per_load > 1 ? 1 : 0;
  const int spare = instruction.operations - kept;
  std::vector<TileShape> shapes;
  for (int vectors = 1; vectors <= std::min<int64_t>(most_vectors, ceil_div(n, instruction.n));
       ++vectors) {
    // A single row takes its vectors straight from memory.
    const int registers = std::max(target.cpu.vector_registers, 8) - spare - (m > 1 ? vectors : 0);
    const int groups = registers / (vectors + kept);
    const int64_t rows = std::min<int64_t>({int64_t{groups} * instruction.m, most_rows, m});
    if (rows < 1) break;
    shapes.push_back({static_cast<int>(ceil_div(m, ceil_div(m, rows))), vectors, instruction.n});
  }
  return shapes;
}

// A step is bound by its products, their latency, its loads, or the second-level cache.
double step_cycles(const MatrixInstruction& instruction, double rows, int64_t vectors,
                   int column_bytes, const LoadCosts& costs) {
  const auto columns = static_cast<double>(vectors);
  const double groups = instruction.m > 1 ? std::ceil(rows / instruction.m) : rows;
  const bool widens =
      !instruction.is_elementwise() && column_bytes < instruction.k * bytes(instruction.b);
  const double products =
      columns * ((groups * instruction.cycles) + (widens ? cycles_per_operation / 2 : 0));
  const double loads = (groups / instruction.steps_per_load) + columns;
  const double streaming = columns * instruction.n * column_bytes / costs.bytes_per_cycle;
  return std::max({products, instruction.latency, loads * cycles_per_operation, streaming}) +
         (costs.cycles * loads);
}

Values multiply_tile(KernelWriter& writer, const TileShape& shape,
                     const MatrixInstruction& instruction, const Shape& extents,
                     const TileOperands& operands) {
  if (instruction.sums == DType::f16 && !instruction.is_elementwise())
    return multiply_in_blocks(writer, shape, instruction, extents[0].constant(), operands);
  return TileWriter(writer, shape, instruction, operands).write(extents);
}

void Lookahead::fetch(Builder& b, const Index& step, int64_t steps) const {
  const int64_t pace = ceil_div(step_bytes, shares);
  for (int64_t offset = 0; offset < steps * pace; offset += cache_line) {
    b.emit(instruction::Prefetch{2}, {b.advance(next, (share * depth + step) * pace + offset)});
  }
}

}  // namespace ingot::cpu
