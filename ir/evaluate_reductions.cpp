#include "ir/evaluate_reductions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>

#include "ir/elements.h"
#include "ir/walk.h"

namespace ingot {
namespace {

template <class Wide>
void read_wide(Reader& reader, std::span<Wide> out) {
  widen(reader.dtype(), reader.read(std::ssize(out)), out);
}

template <class Wide>
Tensor from_wide(DType dtype, const Dims& shape, const std::vector<Wide>& values) {
  TensorBuffer result(dtype, shape);
  narrow(dtype, std::span(values), result.data());
  return result.tensor();
}

template <class Wide>
Wide wide_identity(Op op, DType dtype) {
  const Scalar value = identity(op, dtype);
  return std::is_integral_v<Wide> ? static_cast<Wide>(value.as_integer())
                                  : static_cast<Wide>(value.as_double());
}

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor swap_with_last(Tensor tensor, int axis) {
  std::swap(tensor.shape[axis], tensor.shape.back());
  std::swap(tensor.strides[axis], tensor.strides.back());
  return tensor;
}

/// The order of sorting, in which NaN is the largest value.
bool precedes(DType /*dtype*/, double a, double b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

bool precedes(DType dtype, int64_t a, int64_t b) {
  return dtype == DType::u64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
}

template <class Wide>
bool beats(Op op, DType dtype, Wide a, Wide b) {
  if (op == Op::max || std::isnan(a) || std::isnan(b)) return precedes(dtype, b, a);
  return precedes(dtype, a, b);
}

int64_t position_within(int64_t position, const Dims& extents, const Dims& strides) {
  int64_t result = 0;
  for (size_t k = extents.size(); k-- > 0 && position != 0;) {
    result += position % extents[k] * strides[k];
    position /= extents[k];
  }
  return result;
}

template <class Wide>
Tensor reduce(const Tensor& operand, const Dims& shape, const Dims& extents,
              const node::Reduce& how) {
  using Result = node::Reduce::Result;
  const DType dtype = operand.dtype;
  const int64_t length = element_count(extents);
  std::vector<Wide> values(element_count(shape), wide_identity<Wide>(how.op, dtype));
  std::vector<int64_t> positions(how.result == Result::value ? 0 : values.size());

  Reader reader(operand, joined(shape, extents), how.access);
  std::vector<Wide> chunk;
  int64_t row = 0;
  int64_t column = 0;
  for (int64_t left = std::ssize(values) * length; left > 0; left -= std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(left, 2048));
    read_wide<Wide>(reader, chunk);
    for (const Wide value : chunk) {
      Wide& best = values[row];
      if (how.result == Result::value) {
        best = combine(how.op, dtype, best, value);
      } else if (how.result == Result::first_position ? beats(how.op, dtype, value, best)
                                                      : !beats(how.op, dtype, best, value)) {
        best = value;
        positions[row] = column;
      }
      if (++column == length) {
        column = 0;
        ++row;
      }
    }
  }
  if (how.result == Result::value) return from_wide(dtype, shape, values);
  const Dims strides = row_major_strides(bounds(how.extents));
  for (int64_t& position : positions) position = position_within(position, extents, strides);
  return from_wide(DType::i64, shape, positions);
}

constexpr int64_t rows_at_once = 4;

/// The dot products of four rows with one column, whose separate sums keep the adders busy.
template <class Wide>
std::array<Wide, rows_at_once> dot_products(const Wide* rows, const Wide* column, int64_t length) {
  using Sum = std::conditional_t<std::is_integral_v<Wide>, uint64_t, double>;  // integers wrap
  Sum first = 0;
  Sum second = 0;
  Sum third = 0;
  Sum fourth = 0;
  for (int64_t k = 0; k < length; ++k) {
    const auto factor = static_cast<Sum>(column[k]);
    first += factor * rows[k];
    second += factor * rows[length + k];
    third += factor * rows[(2 * length) + k];
    fourth += factor * rows[(3 * length) + k];
  }
  return {static_cast<Wide>(first), static_cast<Wide>(second), static_cast<Wide>(third),
          static_cast<Wide>(fourth)};
}

struct Product {
  int64_t batches, rows, columns, length;
};

/// [batches, rows, length] by [batches, columns, length]. Only the columns are held in memory.
template <class Wide>
void multiply(Reader& left, Reader& right, const Product& size, std::byte* out) {
  std::vector<Wide> columns(size.columns * size.length);
  std::vector<Wide> rows(rows_at_once * size.length);
  std::vector<Wide> sums(rows_at_once * size.columns);
  for (int64_t batch = 0; batch < size.batches; ++batch) {
    read_wide<Wide>(right, columns);
    for (int64_t row = 0; row < size.rows; row += rows_at_once) {
      const int64_t count = std::min(rows_at_once, size.rows - row);
      read_wide(left, std::span(rows).first(count * size.length));
      for (int64_t n = 0; n < size.columns; ++n) {
        const auto dots = dot_products(rows.data(), &columns[n * size.length], size.length);
        for (int64_t m = 0; m < count; ++m) sums[(m * size.columns) + n] = dots[m];
      }
      narrow(left.dtype(), std::span<const Wide>(sums).first(count * size.columns), out);
      out += count * size.columns * bytes(left.dtype());
    }
  }
}

/// One operand of a contraction, and the axes of the result that it alone uses.
struct Factor {
  const Tensor* tensor;
  const Access* access;
  Dims own_axes;
};

Dims pick(const Dims& dims, const Dims& numbers) {
  Dims picked;
  for (const int64_t number : numbers) picked.push_back(dims[number]);
  return picked;
}

/// Reads a factor with the axes of `space` in the order given.
Reader read_in_order(const Factor& factor, DType dtype, const Dims& space, const Dims& order) {
  Indices renamed(space.size());
  for (int k = 0; k < std::ssize(order); ++k) renamed[order[k]] = axis(k, space[order[k]]);
  Access access = factor.access->at(renamed);
  access.fill = convert(Tensor::splat({factor.tensor->dtype, access.fill.bits}), dtype).at(0);
  return {convert(*factor.tensor, dtype), pick(space, order), access};
}

template <class Wide>
Tensor scan(const Tensor& rows, Op op) {
  std::vector<Wide> values(rows.size());
  Reader reader(rows);
  read_wide<Wide>(reader, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % rows.shape.back() != 0) values[i] = combine(op, rows.dtype, values[i - 1], values[i]);
  }
  return from_wide(rows.dtype, rows.shape, values);
}

template <class Wide>
Tensor sort(const Tensor& rows, int64_t kept, bool descending) {
  Dims shape = rows.shape;
  shape.back() = kept;
  std::vector<int64_t> result;
  std::vector<Wide> values(rows.shape.back());
  std::vector<int64_t> order(values.size());
  Reader reader(rows);
  while (std::ssize(result) < element_count(shape)) {
    read_wide<Wide>(reader, values);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      if (precedes(rows.dtype, values[a], values[b])) return !descending;
      return precedes(rows.dtype, values[b], values[a]) ? descending : a < b;
    });
    for (int64_t i = 0; i < kept; ++i) result.push_back(order.at(i));
  }
  return from_wide(DType::i64, shape, result);
}

}  // namespace

Tensor evaluate_reduce(const Tensor& operand, const Dims& shape, const Dims& extents,
                       const node::Reduce& how) {
  return is_float(operand.dtype) ? reduce<double>(operand, shape, extents, how)
                                 : reduce<int64_t>(operand, shape, extents, how);
}

Tensor evaluate_contract(const Tensor& left, const Tensor& right, DType dtype, const Dims& shape,
                         const Dims& extents, const node::Contract& how) {
  if (element_count(extents) == 0) return Tensor::splat(Scalar::of(dtype, 0), shape);
  Factor rows{&left, &how.left, {}};
  Factor columns{&right, &how.right, {}};
  Dims batch_axes;
  for (int k = 0; k < std::ssize(shape); ++k) {
    const Variable variable{Variable::Kind::axis, k, 0, shape[k] - 1};
    if (how.left.uses(variable)) {
      (how.right.uses(variable) ? batch_axes : rows.own_axes).push_back(k);
    } else if (how.right.uses(variable)) {
      columns.own_axes.push_back(k);
    }
  }
  const auto count = [&](const Dims& numbers) { return element_count(pick(shape, numbers)); };
  if (count(columns.own_axes) > count(rows.own_axes)) std::swap(rows, columns);

  Dims summed_axes(extents.size());
  std::iota(summed_axes.begin(), summed_axes.end(), std::ssize(shape));
  const auto read = [&](const Factor& factor) {
    return read_in_order(factor, dtype, joined(shape, extents),
                         joined(joined(batch_axes, factor.own_axes), summed_axes));
  };
  Reader row_reader = read(rows);
  Reader column_reader = read(columns);
  const Dims order = joined(joined(batch_axes, rows.own_axes), columns.own_axes);
  TensorBuffer product(dtype, pick(shape, order));
  const Product size{count(batch_axes), count(rows.own_axes), count(columns.own_axes),
                     element_count(extents)};
  (is_float(dtype) ? multiply<double> : multiply<int64_t>)(row_reader, column_reader, size,
                                                           product.data());

  Tensor result = product.tensor();
  result.shape = shape;
  result.strides.assign(shape.size(), 0);
  for (size_t k = 0; k < order.size(); ++k) result.strides[order[k]] = product.tensor().strides[k];
  return result;
}

Tensor evaluate_scan(const Tensor& operand, const node::Scan& how) {
  const auto run = is_float(operand.dtype) ? scan<double> : scan<int64_t>;
  return swap_with_last(run(swap_with_last(operand, how.axis), how.op), how.axis);
}

Tensor evaluate_sort(const Tensor& operand, const Dims& shape, const node::Sort& how) {
  const auto run = is_float(operand.dtype) ? sort<double> : sort<int64_t>;
  return swap_with_last(run(swap_with_last(operand, how.axis), shape[how.axis], how.descending),
                        how.axis);
}

}  // namespace ingot
