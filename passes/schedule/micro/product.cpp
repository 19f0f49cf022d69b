// A few rows of the left operand are copied into a workspace, in the form that the dot product
// takes, and then meet all the weights, which lie in flash in the order in which they are read.
//
// With Helium a step is sixteen bytes for one VMLADAV. With the DSP extension it is four elements,
// the even and the odd ones for an SMLAD each, and a word of weights serves two columns: see
// paired_weights.h.
#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "passes/graph/contraction.h"
#include "passes/schedule/micro/epilogue.h"
#include "passes/schedule/micro/generators.h"
#include "passes/schedule/micro/paired_weights.h"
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

  bool pairs_columns() const { return !helium && weight_dtype == DType::i8; }
  /// The words of weights that meet a word of a row.
  int weight_words() const { return pairs_columns() ? columns / 2 : columns; }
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
    const int64_t most_dots = helium ? 48 : 128;
    const int64_t most = std::max<int64_t>(most_dots / rows / columns / (helium ? 1 : 2), 2);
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
        workspace_(writer.workspace(p_.steps() * p_.rows * (p_.helium ? 16 : 8))),
        is_scaled_(p_.pairs_columns() && fit_scaled(writer.problem.graph, c_)),
        weights_(pack_weights()) {}

  void write() {
    cpu::for_each_point(w_, extents_of(c_.domain, p_.batch), 1, [&](const Indices& task) {
      point_ = Indices(c_.domain.size());
      for (size_t i = 0; i < p_.batch.size(); ++i) point_[p_.batch[i]] = task[i];
      const Index whole = p_.length() / p_.rows;
      const Index rest = p_.length() % p_.rows;
      write_tiles(0, whole, p_.rows);
      if (!rest.is_constant()) return write_tiles(whole * p_.rows, rest, 1);
      if (rest != 0) write_tiles(whole * p_.rows, 1, static_cast<int>(rest.constant()));
    });
  }

 private:
  void write_tiles(const Index& first_row, const Index& count, int rows) {
    rows_ = rows;
    b_.loop(0, count, [&](const Index& tile) {
      first_row_ = first_row + tile * rows;
      gather();
      // A short row stays in vector registers.
      constexpr int64_t spare_vectors = 3;
      held_.clear();
      for (int64_t step = 0; p_.helium && p_.steps() <= spare_vectors && step < p_.steps(); ++step)
        held_.push_back(b_.load({DType::i32, 4}, place_in_workspace(0, step * p_.step_depth())));
      // An odd last column has code of its own, so that no time goes to its missing neighbour.
      const int64_t whole = p_.helium ? p_.panels() : c_.size({p_.n}) / p_.columns;
      b_.loop(0, whole, [&](const Index& panel) { store(panel, multiply(panel)); });
      if (whole < p_.panels()) store(whole, multiply(whole));
    });
  }

  /// The axes that the weights vary along, other than the reduced ones.
  std::vector<int> find_channel_axes() const {
    std::vector<int> axes = p_.batch;
    std::erase_if(axes, [&](int i) { return !c_.columns.access.uses({Variable::Kind::axis, i}); });
    axes.push_back(p_.n);
    return axes;
  }

  /// The weight is zero wherever a gathered row has a gap, so what lies there does not count.
  Value pack_weights() {
    Dims shape;
    Indices point(c_.domain.size());
    const auto next_axis = [&](int64_t extent) {
      shape.push_back(extent);
      return axis(static_cast<int>(shape.size()) - 1, extent);
    };
    for (const int i : channel_axes_) point[i] = next_axis(i == p_.n ? p_.panels() : c_.size({i}));
    Index k = next_axis(p_.steps()) * p_.step_depth();
    if (!p_.helium) k = k + next_axis(2);
    Index column = next_axis(p_.weight_words());
    k = k + (p_.helium ? next_axis(p_.step_depth()) : next_axis(2) * 2);
    if (p_.pairs_columns()) column = column * 2 + next_axis(2);
    point[p_.n] = point[p_.n] * p_.columns + column;
    set_position(point, c_.domain, p_.outer, k / p_.pitch);
    set_position(point, c_.domain, p_.inner, k % p_.pitch);
    const Indices guards{c_.domain[p_.n] - 1 - point[p_.n], c_.size(p_.outer) - 1 - k / p_.pitch,
                         c_.size(p_.inner) - 1 - k % p_.pitch};
    PackedConstant packed =
        pack(w_.problem.graph, c_.columns, shape, point, guards, p_.weight_dtype);
    if (is_scaled_) packed.transform = {element_count(shape), as_scaled_pairs};
    return w_.constant(std::move(packed));
  }

  Indices point_of(const Index& row) const {
    Indices point = point_;
    set_position(point, c_.domain, c_.m, first_row_ + row);
    return point;
  }

  /// For the DSP extension the workspace is [step, even or odd, row], so that one pointer reads it
  /// from end to end.
  Value place_in_workspace(const Index& row, const Index& position) {
    return b_.advance(workspace_, p_.helium ? position : (position / 4 * 2 * rows_ + row) * 4);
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
    loop_nest(b_, {rows_}, {}, most_copies / p_.steps(), gather_row);
  }

  void copy_run(Indices point, const Index& row, const Index& start, int64_t most_copies) {
    const auto copy = [&](const Index& first, int count) {
      set_position(point, c_.domain, p_.inner, first + Builder::lane(count));
      const Access access = c_.rows.access.at(point);
      const Value place = place_in_workspace(row, start + first);
      if (p_.helium)
        return b_.store(place, w_.convert(w_.read(c_.rows.node, access, count), DType::i8));
      const Values pairs = read_pairs(access, count);
      for (int64_t i = 0; i < 2; ++i) b_.store(b_.advance(place, 4 * i * rows_), pairs[i]);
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
  Values read_pairs(const Access& access, int count) {
    const NodeId node = c_.rows.node;
    // Other runs start at any address, where a word would be put together byte by byte.
    if (w_.problem.graph[node].dtype == DType::i8 && c_.size(p_.inner) % 4 == 0) {
      const Value word = b_.bitcast(w_.read(node, access, count), DType::i32);
      return {widen_bytes(b_, word, false), widen_bytes(b_, word, true)};
    }
    const auto element = [&](int lane) {
      if (lane >= count) return b_.literal({DType::i32, 0});
      const Access one{at_lane(access.coordinates, lane), at_lane(access.guards, lane),
                       access.fill};
      return w_.convert(w_.read(node, one), DType::i32);
    };
    Values pairs;
    for (const int lane : {0, 1}) {
      const Value low = element(lane);
      pairs.push_back(pack_halves(b_, low, element(lane + 2)));
    }
    return pairs;
  }

  Value weights_of(const Index& panel, const Index& step) {
    Index number;
    for (const int i : channel_axes_)
      number = i == p_.n ? number * p_.panels() + panel : number * c_.size({i}) + point_[i];
    const int64_t step_bytes = int64_t{p_.columns} * p_.step_depth() * bytes(p_.weight_dtype);
    return b_.advance(weights_, (number * p_.steps() + step) * step_bytes);
  }

  void add_dot(Value& sum, Value elements, Value weights) {
    sum = b_.emit(instruction::Dot{p_.instruction}, {sum, elements, weights}, {{DType::i32}})[0];
  }

  void add_helium_step(const Index& panel, const Index& step, Values& sums) {
    const Value elements =
        step.is_constant() && step.constant() < std::ssize(held_)
            ? held_[step.constant()]
            : b_.load({DType::i32, 4}, place_in_workspace(0, step * p_.step_depth()));
    for (int64_t column = 0; column < p_.columns; ++column) {
      const Value place = b_.advance(weights_of(panel, step), column * p_.step_depth());
      add_dot(sums[column], elements, b_.load({DType::i32, 4}, place));
    }
  }

  /// Word `number` of a step. Words are loaded `together` at a time, which makes an LDRD of two,
  /// and no sooner than they are needed, since the tile leaves no register over.
  Value word_of(Value place, int number, int together, Values& loaded) {
    if (number >= std::ssize(loaded)) {
      b_.emit(instruction::Barrier{});
      for (int i = 0; i < together; ++i)
        loaded.push_back(b_.load({DType::i32}, b_.advance(place, 4 * std::ssize(loaded))));
    }
    return loaded[number];
  }

  void add_dsp_step(const Index& panel, const Index& step, Values& sums) {
    const Value row_place = place_in_workspace(0, step * 4);
    const Value weight_place = weights_of(panel, step);
    const int words = p_.weight_words();
    Values row_words, weight_words;
    for (const int half : {0, 1}) {
      Values weights(p_.columns);
      const auto weights_for = [&](int column) {
        const int number = (half * words) + (column * words / p_.columns);
        const Value word = word_of(weight_place, number, rows_ < 4 ? 2 : 1, weight_words);
        const bool is_odd = column % 2 == 1;
        return !p_.pairs_columns() || (is_odd && is_scaled_) ? word : widen_bytes(b_, word, is_odd);
      };
      for (int first = 0; first < rows_; first += 2) {
        for (int i = 0; i < p_.columns; ++i) {
          // The odd column goes first, so that the even one is widened in the word's own register.
          const int column = p_.pairs_columns() ? i ^ 1 : i;
          if (first == 0) weights[column] = weights_for(column);
          for (int row = first; row < std::min(first + 2, rows_); ++row) {
            add_dot(sums[(row * p_.columns) + column],
                    word_of(row_place, (half * rows_) + row, 2, row_words), weights[column]);
          }
        }
      }
    }
  }

  void add_step(const Index& panel, const Index& step, Values& sums) {
    p_.helium ? add_helium_step(panel, step, sums) : add_dsp_step(panel, step, sums);
  }

  /// The tile's sums, row by row.
  Values multiply(const Index& panel) {
    const int64_t unroll = p_.unroll();
    const Values zeros(static_cast<size_t>(rows_) * p_.columns, b_.literal({DType::i32, 0}));
    Values sums = b_.loop(0, p_.steps() / unroll, zeros, [&](const Index& trip, Values partial) {
      for (int64_t i = 0; i < unroll; ++i) add_step(panel, trip * unroll + i, partial);
      return partial;
    });
    for (int64_t step = p_.steps() / unroll * unroll; step < p_.steps(); ++step)
      add_step(panel, step, sums);
    return sums;
  }

  void store(const Index& panel, Values sums) {
    const int lanes = word_lanes(w_.problem.target);
    for (size_t i = 1; is_scaled_ && i < sums.size(); i += 2)
      sums[i] = b_.compute(Op::subtract, {sums[i], sums[i - 1]});
    for (int column = 0; column < p_.columns; column += lanes) {
      point_[p_.n] = panel * p_.columns + column;
      if (point_[p_.n].low() >= c_.size({p_.n})) return;
      const int zero_bits = is_scaled_ && column % 2 == 1 ? 8 : 0;
      epilogue_.select_channels(point_);
      for (int row = 0; row < rows_; ++row) {
        const auto first = sums.begin() + (int64_t{row} * p_.columns) + column;
        epilogue_.store(b_.join({first, first + lanes}), point_of(row), zero_bits);
      }
    }
  }

  KernelWriter& w_;
  Builder& b_;
  const Product& p_;
  const Contraction& c_;
  std::vector<int> channel_axes_;
  Epilogue epilogue_;
  Value workspace_;
  bool is_scaled_;
  Value weights_;
  Indices point_;  // of the current tile, but for its rows
  Index first_row_;
  int rows_ = 1;
  Values held_;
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

/// For tiles of so many rows with the DSP extension, on a Cortex-M4.
double tile_cycles(const Product& p, int rows) {
  constexpr double loop = 8;
  constexpr double word = 1.5;  // of an LDRD
  constexpr double flash_wait = 1;
  const double weights = (word + flash_wait + (p.pairs_columns() ? 1 : 0)) * p.weight_words();
  const double step = (2 * (weights + (rows * (word + p.columns)))) +
                      (p.unroll() < p.steps() ? loop / static_cast<double>(p.unroll()) : 0);
  // Rows that do not lie evenly need an address each.
  const std::vector<int>& m = p.contraction.m;
  const double uneven = !m.empty() && p.contraction.size({m.back()}) % rows != 0 ? 4 * rows : 0;
  const double panel = (step * static_cast<double>(p.steps())) + (2 * loop) + uneven +
                       (p.columns * (constant_cycles + (rows * epilogue_cycles)));
  return panel * static_cast<double>(p.panels());
}

double cycles(const Product& p) {
  const int64_t length = p.length().high();
  const int64_t tiles = length / p.rows;
  const auto rest = static_cast<int>(length % p.rows);
  const double whole = static_cast<double>(tiles) * tile_cycles(p, p.rows);
  constexpr double for_twice_the_code = 1.02;
  return rest == 0 ? whole : (whole + tile_cycles(p, rest)) * for_twice_the_code;
}

bool suits(const Problem& problem, const Contraction& c, const MatrixInstruction& instruction) {
  const auto fits = [&](const Contraction::Operand& operand, DType wanted) {
    return holds_all(wanted, problem.graph[operand.node].dtype);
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
    candidates.push_back({fmt::format("product_{}x{}", rows, columns), cycles(p),
                          [p](KernelWriter& writer) { ProductWriter(writer, p).write(); }});
  };
  // Helium's sums are in general registers too, and four neighbours make the epilogue's vector.
  if (p.helium) return add(1, 4);
  for (const auto& [rows, columns] :
       {std::pair{1, 2}, {1, 4}, {1, 8}, {2, 2}, {2, 4}, {3, 2}, {4, 2}}) {
    if (rows <= p.length().high() && (columns == 2 || c.size({p.n}) % columns == 0))
      add(rows, columns);
  }
}

}  // namespace ingot::micro
