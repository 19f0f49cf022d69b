// A few rows of the left operand are copied into a workspace, in the form that the dot product
// takes, and then meet all the weights, which lie in flash in the order in which they are read.
//
// With the DSP extension a step is a word of four weights, which SXTB16 splits into its even and
// odd bytes for two SMLADs. With Helium it is sixteen bytes for one VMLADAV.
#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "passes/graph/contraction.h"
#include "passes/schedule/micro/epilogue.h"
#include "passes/schedule/micro/generators.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::micro {
namespace {

struct Product {
  Contraction contraction;
  MatrixInstruction instruction;
  bool helium;
  DType weight_dtype;
  std::vector<int> batch;  // the contraction's own, and its column axes but the last
  int n;
  /// A gathered row is a run along the `inner` axes for each point of the `outer` ones.
  std::vector<int> outer, inner;
  int64_t pitch = 0;  // of those runs, in elements
  int rows = 1;       // of the register tile
  int columns = 1;

  int step_depth() const { return std::max(instruction.k, 4); }
  int64_t steps() const { return ceil_div(contraction.size(outer) * pitch, step_depth()); }
  int64_t panels() const { return ceil_div(contraction.domain[n].constant(), columns); }

  /// The number of rows, of whose axes only the first may have a run-time length.
  Index length() const {
    const std::vector<int>& m = contraction.m;
    return m.empty() ? 1 : contraction.domain[m[0]] * contraction.size({m.begin() + 1, m.end()});
  }

  /// The steps in one trip of the innermost loop, which should leave none over.
  int64_t unroll() const {
    // With Helium, longer trips measure worse.
    const int64_t most_dots = helium ? 48 : 96;
    const int64_t most = std::max<int64_t>(most_dots / rows / columns, 2);
    if (steps() <= most) return steps();
    for (int64_t count = most; count > most / 3; --count) {
      if (steps() % count == 0) return count;
    }
    return most / 2;
  }
};

class ProductWriter {
 public:
  ProductWriter(KernelWriter& writer, const Product& product)
      : w_(writer),
        b_(writer.b),
        p_(product),
        c_(product.contraction),
        channel_axes_(find_channel_axes()),
        epilogue_(writer, channel_axes_),
        row_step_bytes_(p_.helium ? 16 : 8),
        workspace_(writer.workspace(p_.steps() * p_.rows * row_step_bytes_)),
        weights_(pack_weights()) {}

  void write() {
    Shape tasks = extents_of(c_.domain, p_.batch);
    tasks.push_back(ceil_div(p_.length(), p_.rows));
    cpu::for_each_point(w_, tasks, 1, [&](const Indices& task) {
      point_ = Indices(c_.domain.size());
      for (size_t i = 0; i < p_.batch.size(); ++i) point_[p_.batch[i]] = task[i];
      first_row_ = task.back() * p_.rows;
      gather();
      // A short row stays in vector registers.
      constexpr int64_t spare_vectors = 3;
      held_.clear();
      for (int64_t step = 0; p_.helium && p_.steps() <= spare_vectors && step < p_.steps(); ++step)
        held_.push_back(load_row(0, step));
      b_.loop(0, p_.panels(), [&](const Index& panel) { store(panel, multiply(panel)); });
    });
  }

 private:
  /// The axes that the weights vary along, other than the reduced ones.
  std::vector<int> find_channel_axes() const {
    std::vector<int> axes = p_.batch;
    std::erase_if(axes, [&](int i) { return !c_.columns.access.uses({Variable::Kind::axis, i}); });
    axes.push_back(p_.n);
    return axes;
  }

  /// As [batch..., panel, step, column, element]. The weight is zero wherever a gathered row has a
  /// gap, so what lies there does not count.
  Value pack_weights() {
    Dims shape;
    Indices point(c_.domain.size());
    const auto next_axis = [&](int64_t extent) {
      shape.push_back(extent);
      return axis(static_cast<int>(shape.size()) - 1, extent);
    };
    for (const int i : channel_axes_) point[i] = next_axis(i == p_.n ? p_.panels() : c_.size({i}));
    Index k = next_axis(p_.steps()) * p_.step_depth();
    point[p_.n] = point[p_.n] * p_.columns + next_axis(p_.columns);
    if (p_.weight_dtype == DType::i16) {  // already split into even and odd
      k = k + next_axis(2);
      k = k + next_axis(2) * 2;
    } else {
      k = k + next_axis(p_.step_depth());
    }
    set_position(point, c_.domain, p_.outer, k / p_.pitch);
    set_position(point, c_.domain, p_.inner, k % p_.pitch);
    const Indices guards{c_.domain[p_.n] - 1 - point[p_.n], c_.size(p_.outer) - 1 - k / p_.pitch,
                         c_.size(p_.inner) - 1 - k % p_.pitch};
    return w_.constant(pack(w_.problem.graph, c_.columns, shape, point, guards, p_.weight_dtype));
  }

  /// Rows beyond the end repeat the last one, and are not stored.
  Indices point_of(const Index& row) const {
    Indices point = point_;
    set_position(point, c_.domain, c_.m, min(first_row_ + row, p_.length() - 1));
    return point;
  }

  /// The workspace is [step, row, element], so that one pointer reaches all of a step.
  Value place_in_workspace(const Index& row, const Index& position) {
    if (p_.helium) return b_.advance(workspace_, position);
    return b_.advance(workspace_, (position / 4 * p_.rows + row) * row_step_bytes_);
  }

  void gather() {
    const int64_t run = c_.size(p_.inner);
    const int64_t pieces = ceil_div(run, p_.step_depth());
    const Shape extents = extents_of(c_.domain, p_.outer);
    constexpr int64_t most_copies = 16;
    const auto gather_row = [&](const Indices& row, const Values&) {
      Indices point = point_of(row[0]);
      return loop_nest(b_, extents, {}, most_copies / pieces, [&](const Indices& k, const Values&) {
        for (size_t i = 0; i < k.size(); ++i) point[p_.outer[i]] = k[i];
        copy_run(point, row[0], flatten(k, bounds(extents)) * p_.pitch, most_copies);
        return Values{};
      });
    };
    loop_nest(b_, {p_.rows}, {}, most_copies / p_.steps(), gather_row);
  }

  void copy_run(Indices point, const Index& row, const Index& start, int64_t most_copies) {
    const auto copy = [&](const Index& first, int count) {
      set_position(point, c_.domain, p_.inner, first + Builder::lane(count));
      const Value elements = w_.read(c_.rows.node, c_.rows.access.at(point), count);
      const Value place = place_in_workspace(row, start + first);
      if (p_.helium) return b_.store(place, w_.convert(elements, DType::i8));
      const Values pairs = split(elements);
      for (int64_t i = 0; i < 2; ++i) b_.store(b_.advance(place, 4 * i), pairs[i]);
    };
    const int64_t run = c_.size(p_.inner);
    const int depth = p_.step_depth();
    const int64_t unroll = run / depth <= most_copies ? std::max<int64_t>(run / depth, 1) : 8;
    b_.loop(0, run / depth / unroll, [&](const Index& trip) {
      for (int64_t i = 0; i < unroll; ++i) copy((trip * unroll + i) * depth, depth);
    });
    for (int64_t done = run - (run % (depth * unroll)); done < run;) {
      int count = static_cast<int>(std::min<int64_t>(run - done, depth));
      if (p_.helium) count = static_cast<int>(std::bit_floor<unsigned>(count));
      copy(done, count);
      done += count;
    }
  }

  /// Up to four elements as two words of i16 pairs: the even ones, and the odd ones.
  Values split(Value elements) {
    const auto [dtype, lanes, space] = b_.type(elements);
    if (lanes < 4) elements = b_.join({elements, b_.literal({dtype, 0}, 4 - lanes)});
    if (dtype == DType::i8) return widen(b_.bitcast(elements, DType::i32));
    const Value wide = w_.convert(elements, DType::i16);
    return {b_.bitcast(b_.swizzle({wide}, {0, 2}), DType::i32),
            b_.bitcast(b_.swizzle({wide}, {1, 3}), DType::i32)};
  }

  Values widen(Value word) {
    return {b_.emit(instruction::WidenBytes{false}, {word}, {{DType::i32}})[0],
            b_.emit(instruction::WidenBytes{true}, {word}, {{DType::i32}})[0]};
  }

  Values load_pair(Value place) {
    return {b_.load({DType::i32}, place), b_.load({DType::i32}, b_.advance(place, 4))};
  }

  /// The operands of a step's dot products.
  Values load_row(int row, const Index& step) {
    if (step.is_constant() && step.constant() < std::ssize(held_)) return held_[step.constant()];
    const Value place = place_in_workspace(row, step * p_.step_depth());
    return p_.helium ? Values{b_.load({DType::i32, 4}, place)} : load_pair(place);
  }

  Values load_weights(const Index& panel, const Index& step, int column) {
    Index number;
    for (const int i : channel_axes_)
      number = i == p_.n ? number * p_.panels() + panel : number * c_.size({i}) + point_[i];
    number = (number * p_.steps() + step) * p_.columns + column;
    const Value place = b_.advance(weights_, number * p_.step_depth() * bytes(p_.weight_dtype));
    if (p_.helium) return {b_.load({DType::i32, 4}, place)};
    return p_.weight_dtype == DType::i8 ? widen(b_.load({DType::i32}, place)) : load_pair(place);
  }

  /// Each operand is loaded just before its first use, so that few registers are needed.
  void add_step(const Index& panel, const Index& step, Values& sums) {
    std::vector<Values> weights(p_.columns);
    for (int row = 0; row < p_.rows; ++row) {
      const Values elements = load_row(row, step);
      for (int column = 0; column < p_.columns; ++column) {
        if (row == 0) weights[column] = load_weights(panel, step, column);
        Value& sum = sums[(row * p_.columns) + column];
        for (size_t i = 0; i < elements.size(); ++i)
          sum = b_.emit(instruction::Dot{p_.instruction}, {sum, elements[i], weights[column][i]},
                        {{DType::i32}})[0];
      }
    }
  }

  /// The tile's sums, row by row.
  Values multiply(const Index& panel) {
    const int64_t unroll = p_.unroll();
    const Values zeros(static_cast<size_t>(p_.rows) * p_.columns, b_.literal({DType::i32, 0}));
    Values sums = b_.loop(0, p_.steps() / unroll, zeros, [&](const Index& trip, Values partial) {
      for (int64_t i = 0; i < unroll; ++i) add_step(panel, trip * unroll + i, partial);
      return partial;
    });
    for (int64_t step = p_.steps() / unroll * unroll; step < p_.steps(); ++step)
      add_step(panel, step, sums);
    return sums;
  }

  void store(const Index& panel, const Values& sums) {
    const int lanes = word_lanes(w_.problem.target);
    for (int column = 0; column < p_.columns; column += lanes) {
      point_[p_.n] = panel * p_.columns + column;
      epilogue_.select_channels(point_);
      for (int row = 0; row < p_.rows; ++row) {
        const auto first = sums.begin() + (int64_t{row} * p_.columns) + column;
        b_.when(b_.holds(Indices{p_.length() - 1 - first_row_ - row}),
                [&] { epilogue_.store(b_.join({first, first + lanes}), point_of(row)); });
      }
    }
  }

  KernelWriter& w_;
  Builder& b_;
  const Product& p_;
  const Contraction& c_;
  std::vector<int> channel_axes_;
  Epilogue epilogue_;
  int64_t row_step_bytes_;
  Value workspace_;
  Value weights_;
  Indices point_;  // of the current tile, but for its rows
  Index first_row_;
  std::vector<Values> held_;
};

/// Splits the reduced axes into those that lie in memory as one run, and the others.
void choose_runs(const Problem& problem, Product& p) {
  const Contraction& c = p.contraction;
  const Index offset =
      problem.placements[c.rows.node.number].layout.offset(c.rows.access.coordinates);
  p.outer = c.k;
  std::ranges::sort(p.outer, {},
                    [&](int i) { return std::pair(-std::abs(step_along(offset, i)), i); });
  do {
    p.inner.insert(p.inner.begin(), p.outer.back());
    p.outer.pop_back();
  } while (!p.outer.empty() && step_along(offset, p.inner.back()) == 1 &&
           step_along(offset, p.outer.back()) == c.size(p.inner));
  // Rounding each short run up to whole steps would cost more than piecing the steps together.
  constexpr int64_t short_row = 64;
  if (!p.helium && c.size(p.inner) % 4 != 0 && c.size(c.k) <= short_row) {
    p.inner.insert(p.inner.begin(), p.outer.begin(), p.outer.end());
    p.outer.clear();
  }
  p.pitch = round_up(c.size(p.inner), p.helium ? 1 : 4);
}

/// For a tile of the DSP extension, whose row operands are two registers and one load.
double instructions(const Product& p) {
  constexpr double loop = 4;
  const double rows = p.rows;
  const double columns = p.columns;
  const double step = (columns * 3) + (rows * (1 + (2 * columns))) +
                      (p.unroll() < p.steps() ? loop / static_cast<double>(p.unroll()) : 0);
  const double panel = (step * static_cast<double>(p.steps())) + (2 * loop) +
                       (columns * (constant_instructions + (rows * epilogue_instructions)));
  // Rows that do not lie evenly need an address each, and may need a test.
  const std::vector<int>& m = p.contraction.m;
  const double uneven = !m.empty() && p.contraction.size({m.back()}) % p.rows != 0 ? 4 * rows : 0;
  return (panel + uneven) * static_cast<double>(p.panels() * ceil_div(p.length().high(), p.rows));
}

bool suits(const Problem& problem, const Contraction& c, const MatrixInstruction& instruction) {
  const auto fits = [&](const Contraction::Operand& operand, DType wanted) {
    const DType dtype = problem.graph[operand.node].dtype;
    return is_integer(dtype) && !is_storage_only(dtype) &&
           bits(dtype) + (is_signed(dtype) ? 0 : 1) <= bits(wanted);
  };
  Shape fixed = c.domain;
  if (!c.m.empty()) fixed[c.m[0]] = 1;
  return c.accumulator == DType::i32 && !c.n.empty() && !c.k.empty() && is_static(fixed) &&
         element_count(c.domain) > 0 && is_packable(problem.graph, c.columns) &&
         fits(c.rows, instruction.a) && fits(c.columns, instruction.b);
}

}  // namespace

void add_product(const Problem& problem, Candidates& candidates) {
  const Contraction c(problem.graph, *problem.contraction());
  const MatrixInstruction instruction = problem.target.cpu.matrix_instructions(DType::i32).front();
  if (!suits(problem, c, instruction)) return;
  const bool has_byte_weights = problem.graph[c.columns.node].dtype == DType::i8;
  Product p{c,
            instruction,
            word_lanes(problem.target) > 1,
            has_byte_weights ? DType::i8 : DType::i16,
            c.batch,
            c.n.back()};
  p.batch.insert(p.batch.end(), c.n.begin(), c.n.end() - 1);
  choose_runs(problem, p);
  const auto add = [&](int rows, int columns) {
    p.rows = rows;
    p.columns = columns;
    candidates.push_back({fmt::format("product_{}x{}", rows, columns), instructions(p),
                          [p](KernelWriter& writer) { ProductWriter(writer, p).write(); }});
  };
  // Helium's sums are in general registers too, and four neighbours make the epilogue's vector.
  if (p.helium) return add(1, 4);
  for (const auto& [rows, columns] :
       {std::pair{1, 1}, {1, 2}, {1, 4}, {2, 1}, {2, 2}, {3, 1}, {4, 1}, {5, 1}, {6, 1}}) {
    if (rows <= p.length().high() && c.size({p.n}) % columns == 0) add(rows, columns);
  }
}

}  // namespace ingot::micro
