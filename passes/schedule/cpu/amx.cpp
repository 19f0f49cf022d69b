#include "passes/schedule/cpu/amx.h"

#include "passes/schedule/cpu/loops.h"

namespace ingot::cpu {
namespace {

constexpr int words = amx_row_bytes / 4;

// The numbers of the tile registers.
int sums_tile(int row, int column) { return (2 * row) + column; }
int a_tile(int row) { return 4 + row; }
int b_tile(int column) { return 6 + column; }

}  // namespace

int64_t AmxTile::scratch_bytes(const Target& target) {
  return target.cpu.expands_amx ? amx_registers * amx_bytes : 0;
}

AmxTile::AmxTile(KernelWriter& writer, const MatrixInstruction& instruction, Value scratch,
                 const Index& rows, const Index& columns)
    : b_(writer.b),
      instruction_(instruction),
      expanded_(writer.problem.target.cpu.expands_amx ? scratch : Value{}),
      has_rows_{Value{}, b_.holds(Indices{rows - amx_rows - 1})},
      has_columns_{Value{}, b_.holds(Indices{columns - amx_rows - 1})} {}

void AmxTile::for_each_quarter(const std::function<void(int, int)>& body) {
  for (const int row : {0, 1}) {
    b_.when(has_rows_[row], [&] {
      for (const int column : {0, 1}) b_.when(has_columns_[column], [&] { body(row, column); });
    });
  }
}

void AmxTile::clear() {
  for_each_quarter([&](int row, int column) {
    const int tile = sums_tile(row, column);
    if (!expanded_) {
      b_.emit(instruction::AmxZero{tile});
      return;
    }
    b_.loop(0, amx_rows, [&](const Index& i) {
      b_.store(expanded_row(tile, i), b_.literal({DType::i32, 0}, words));
    });
  });
}

// Tile registers are not renamed, so a load waits for the last product that reads its register.
// Each therefore comes as late as it can.
void AmxTile::multiply(const Operand& a, const Operand& b) {
  for_each_quarter([&](int row, int column) {
    if (column == 0) load(a_tile(row), a, row);
    if (row == 0) load(b_tile(column), b, column);
    dot(row, column);
  });
}

void AmxTile::store(Value to, int64_t stride) {
  for_each_quarter([&](int row, int column) {
    const int tile = sums_tile(row, column);
    const Value corner =
        b_.advance(to, (stride * row * amx_rows) + (int64_t{column} * amx_row_bytes));
    if (expanded_) return copy_rows(corner, stride, expanded_row(tile, 0), amx_row_bytes);
    b_.emit(instruction::AmxStore{tile},
            {corner, b_.literal(Scalar::of_integer(DType::i64, stride))});
  });
}

void AmxTile::load(int tile, const Operand& operand, int half) {
  const Value from = operand.halves[half];
  if (expanded_) return copy_rows(expanded_row(tile, 0), amx_row_bytes, from, operand.stride);
  b_.emit(instruction::AmxLoad{tile},
          {from, b_.literal(Scalar::of_integer(DType::i64, operand.stride))});
}

void AmxTile::dot(int row, int column) {
  if (expanded_) return expand_dot(sums_tile(row, column), a_tile(row), b_tile(column));
  b_.emit(instruction::AmxDot{instruction_, sums_tile(row, column), a_tile(row), b_tile(column)});
}

Value AmxTile::expanded_row(int tile, const Index& row) {
  return b_.advance(expanded_, (row + int64_t{tile} * amx_rows) * amx_row_bytes);
}

void AmxTile::copy_rows(Value to, int64_t to_stride, Value from, int64_t from_stride) {
  b_.loop(0, amx_rows, [&](const Index& i) {
    b_.store(b_.advance(to, i * to_stride),
             b_.load({DType::i32, words}, b_.advance(from, i * from_stride), 1), 1);
  });
}

// As on the processor, a step's products are summed before they join the tile's sums.
void AmxTile::expand_dot(int sums, int a, int b) {
  const auto element = [&](Value word, DType dtype, int position) {
    const Value whole = b_.bitcast(word, dtype == DType::i8 ? DType::i32 : DType::u32);
    const int unused = 32 - bits(dtype);
    const Value raised =
        b_.compute(Op::shift_left, {whole, b_.like(whole, unused - (position * bits(dtype)))});
    const Value alone = b_.compute(Op::shift_right, {raised, b_.like(whole, unused)});
    const Value placed =
        is_float(dtype) ? b_.compute(Op::shift_left, {alone, b_.like(whole, unused)}) : alone;
    return b_.bitcast(placed, instruction_.sums);
  };
  b_.loop(0, amx_rows, [&](const Index& row) {
    const auto add_word = [&](const Index& k, Values sum) {
      const Value left = b_.load({DType::i32}, b_.advance(expanded_row(a, row), k * 4));
      const Value right = b_.load({DType::i32, words}, expanded_row(b, k));
      for (int i = 0; i < instruction_.packing; ++i) {
        const Value product = b_.compute(
            Op::multiply, {element(left, instruction_.a, i), element(right, instruction_.b, i)});
        sum[0] = b_.compute(Op::add, {sum[0], product});
      }
      return sum;
    };
    const Value step = b_.loop(0, words, {b_.literal({instruction_.sums, 0}, words)}, add_word)[0];
    const Value place = expanded_row(sums, row);
    b_.store(place, b_.compute(Op::add, {b_.load({instruction_.sums, words}, place), step}));
  });
}

void write_amx_strip(Builder& b, const MatrixInstruction& instruction, Value to, const Index& steps,
                     bool along_depth, const ColumnReader& read) {
  const auto store_line = [&](const Index& line, Value elements) {
    b.store(b.advance(to, line * amx_row_bytes), elements, amx_row_bytes);
  };
  if (along_depth) {
    return b.loop(0, steps, [&](const Index& step) {
      const Index k = step * instruction.k + Builder::lane(instruction.k);
      Values square;
      for (int column = 0; column < words; ++column)
        square.push_back(b.bitcast(read(k, column, instruction.k), DType::i32));
      square = transpose(b, square);
      for (int i = 0; i < amx_rows; ++i) store_line(step * amx_rows + i, square[i]);
    });
  }
  const int packing = instruction.packing;
  std::vector<int> interleaved;
  for (int i = 0; i < words * packing; ++i)
    interleaved.push_back((i % packing * words) + (i / packing));
  b.loop(0, steps * amx_rows, [&](const Index& line) {
    Values rows;
    for (int i = 0; i < packing; ++i)
      rows.push_back(read(line * packing + i, Builder::lane(words), words));
    store_line(line, b.swizzle(rows, interleaved));
  });
}

}  // namespace ingot::cpu
