#include "passes/schedule/cpu/dot.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/reduction.h"

namespace ingot::cpu {
namespace {

constexpr int word_bytes = 4;

DType element_dtype(const DotShape& dot) { return integer_dtype(dot.bits, true); }

/// A core without vectors loads a word of weights, and widens it to two words of pairs.
bool widens_words(const Problem& problem, const Matmul& p) {
  return problem.target.cpu.vector_bytes == 0 && p.panel_dtype == DType::i8;
}

/// The elements of a row that one load of weights is for.
int step_depth(const Problem& problem, const Matmul& p) {
  return widens_words(problem, p) ? word_bytes : problem.target.cpu.dot.depth;
}

class DotWriter {
 public:
  DotWriter(KernelWriter& writer, const Matmul& matmul)
      : w_(writer),
        b_(writer.b),
        p_(matmul),
        c_(matmul.contraction),
        dot_(writer.problem.target.cpu.dot),
        element_(element_dtype(dot_)),
        step_(step_depth(writer.problem, matmul)),
        steps_(ceil_div(p_.depth(), step_)),
        row_bytes_(steps_ * step_ * bytes(element_)),
        columns_(c_.domain[p_.n].constant()) {}

  void write() {
    pack_weights();
    scratch_ = b_.builtin(instruction::Builtin::Kind::scratch);
    b_.kernel().scratch_bytes = p_.tile.rows * row_bytes_;
    const Index tiles = ceil_div(p_.length(p_.m), p_.tile.rows);
    Shape tasks = extents_of(c_.domain, p_.batch);
    tasks.push_back(ceil_div(p_.panels(), p_.panels_per_block));
    tasks.push_back(tiles);
    const int64_t work = p_.panels_per_block * steps_ * p_.tile.rows * p_.tile.vectors / 2;
    for_each_point(w_, tasks, work, [&](const Indices& task) {
      point_ = Indices(c_.domain.size());
      for (size_t i = 0; i < p_.batch.size(); ++i) point_[p_.batch[i]] = task[i];
      first_row_ = task.back() * p_.tile.rows;
      for (int row = 0; row < p_.tile.rows; ++row) gather(row);

      const Index first = task[p_.batch.size()] * p_.panels_per_block;
      const Index end = first + p_.panels_per_block;
      const int64_t whole = columns_ / p_.width();
      b_.loop(first, min(end, whole), [&](const Index& panel) { write_panel(panel, p_.width()); });
      if (columns_ % p_.width() == 0) return;
      b_.when(b_.holds(Indices{end - 1 - whole}),
              [&] { write_panel(whole, columns_ % p_.width()); });
    });
  }

 private:
  /// As [batch..., strip, step, lane, element]. Zeros fill the last step, so whatever lies beyond
  /// the end of a gathered row does not count.
  void pack_weights() {
    Dims shape;
    Indices point(c_.domain.size());
    const auto next_axis = [&](int64_t extent) {
      shape.push_back(extent);
      return axis(static_cast<int>(shape.size()) - 1, extent);
    };
    for (const int i : p_.column_batch()) point[i] = next_axis(c_.domain[i].high());
    const Index strip = next_axis(p_.strips());
    Index k = next_axis(steps_) * step_;
    point[p_.n] = strip * dot_.lanes + next_axis(dot_.lanes);
    if (widens_words(w_.problem, p_)) {
      k = k + next_axis(2);  // the even bytes are the first pair
      k = k + next_axis(2) * 2;
    } else {
      k = k + next_axis(step_);
    }
    set_position(point, c_.domain, p_.k, k);
    const Indices guards{columns_ - 1 - point[p_.n], p_.depth() - 1 - k};
    weights_ =
        w_.constant(pack(w_.problem.graph, c_.columns, shape, point, guards, p_.panel_dtype));
  }

  /// Rows beyond the end repeat the last one, and are not stored.
  Indices point_of(int row) const {
    Indices point = point_;
    set_position(point, c_.domain, p_.m, min(first_row_ + row, p_.length(p_.m) - 1));
    return point;
  }

  /// How many of the last reduced axes lie in memory as one run.
  int contiguous_axes() const {
    const Layout& layout = w_.problem.placements[c_.rows.node.number].layout;
    const Index offset = layout.offset(c_.rows.access.coordinates);
    int64_t run = 1;
    int count = 0;
    for (auto i = p_.k.rbegin(); i != p_.k.rend() && step_along(offset, *i) == run; ++i, ++count) {
      run *= c_.domain[*i].constant();
    }
    return std::max(count, 1);
  }

  void gather(int row) {
    const std::vector<int> inner(p_.k.end() - contiguous_axes(), p_.k.end());
    const std::vector<int> outer(p_.k.begin(), p_.k.end() - std::ssize(inner));
    const Shape extents = extents_of(c_.domain, outer);
    const int64_t run = c_.size(inner);
    const bool has_vectors = w_.problem.target.cpu.vector_bytes > 0;
    const int lanes = has_vectors ? lanes_of(w_.problem.target, element_) : 4;
    constexpr int64_t unroll = 4;
    Indices point = point_of(row);
    loop_nest(b_, extents, {}, has_vectors && run <= lanes ? unroll : 1,
              [&](const Indices& k, const Values&) {
                for (size_t i = 0; i < outer.size(); ++i) point[outer[i]] = k[i];
                const auto copy = [&](const Index& first, int count) {
                  set_position(point, c_.domain, inner, first + Builder::lane(count));
                  const Value value = w_.read(c_.rows.node, c_.rows.access.at(point), count);
                  const Index position = flatten(k, bounds(extents)) * run + first;
                  b_.store(b_.advance(scratch_, position * bytes(element_) + row * row_bytes_),
                           w_.convert(value, element_));
                };
                loop_nest(b_, {run / lanes}, {}, has_vectors ? unroll : 1,
                          [&](const Indices& i, const Values&) {
                            copy(i[0] * lanes, lanes);
                            return Values{};
                          });
                for (int count = lanes / 2; count > 0; count /= 2) {
                  if ((run & count) != 0) copy(run - (run % (2L * count)), count);
                }
                return Values{};
              });
  }

  /// The operands of a step's dot products, as words: one, or two for a word of weights.
  Values load_weights(const Index& strip, const Index& step) {
    Index batch;
    for (const int i : p_.column_batch()) batch = batch * c_.domain[i].high() + point_[i];
    const int count = dot_.lanes * step_;
    const int size = count * bytes(p_.panel_dtype);
    const Value place =
        b_.advance(weights_, ((batch * p_.strips() + strip) * steps_ + step) * size);
    if (!widens_words(w_.problem, p_)) {
      const Value stored = b_.load({p_.panel_dtype, count}, place, size);
      return {b_.bitcast(b_.convert(stored, element_), DType::i32)};
    }
    const Value word = b_.load({DType::i32}, place);
    return {b_.emit(instruction::WidenBytes{false}, {word}, {{DType::i32}})[0],
            b_.emit(instruction::WidenBytes{true}, {word}, {{DType::i32}})[0]};
  }

  Value load_row(int row, const Index& position) {
    const int words = dot_.depth * bytes(element_) / word_bytes;
    const Value value = b_.load(
        {DType::i32, words}, b_.advance(scratch_, position * bytes(element_) + row * row_bytes_));
    return words == 1 ? b_.broadcast(value, dot_.lanes) : value;
  }

  Values multiply(const Index& panel, int vectors) {
    const auto step = [&](const Index& number, Values sums) {
      std::vector<Values> weights;
      for (int v = 0; v < vectors; ++v)
        weights.push_back(load_weights(panel * p_.tile.vectors + v, number));
      for (int row = 0; row < p_.tile.rows; ++row) {
        for (int part = 0; part < step_ / dot_.depth; ++part) {
          const Value elements = load_row(row, number * step_ + int64_t{part} * dot_.depth);
          for (int v = 0; v < vectors; ++v) {
            Value& sum = sums[(row * vectors) + v];
            sum = b_.emit(instruction::Dot{}, {sum, weights[v][part], elements}, {b_.type(sum)})[0];
          }
        }
      }
      return sums;
    };
    Values sums(static_cast<size_t>(p_.tile.rows) * vectors,
                b_.literal({DType::i32, 0}, dot_.lanes));
    return b_.loop(0, steps_, sums, step);
  }

  void write_panel(const Index& panel, int64_t width) {
    const int vectors = static_cast<int>(ceil_div(width, dot_.lanes));
    const Values sums = multiply(panel, vectors);
    const int most = lanes_of(w_.problem.target, DType::i32);
    // A column's constants are loaded once, and serve all the rows.
    for (int first = 0; first < width; first += most) {
      const int lanes = static_cast<int>(std::min<int64_t>(most, width - first));
      for (int row = 0; row < p_.tile.rows; ++row) {
        const auto from = sums.begin() + (int64_t{row} * vectors) + (first / dot_.lanes);
        const Value sum = b_.join({from, from + ceil_div(lanes, dot_.lanes)});
        w_.define(w_.problem.group.reductions[0].node, b_.extract(sum, 0, lanes));
        Indices point = point_of(row);
        point[p_.n] = panel * p_.width() + first + Builder::lane(lanes);
        Indices guards;
        add_guard(guards, p_.length(p_.m) - 1 - (first_row_ + row));
        w_.store(point, lanes, guards);
      }
    }
  }

  KernelWriter& w_;
  Builder& b_;
  const Matmul& p_;
  const Contraction& c_;
  DotShape dot_;
  DType element_;
  int step_;
  int64_t steps_;
  int64_t row_bytes_;
  int64_t columns_;
  Value weights_;
  Value scratch_;
  Indices point_;  // of the current task: its batch coordinates
  Index first_row_;
};

std::vector<TileShape> dot_tiles(const Target& target, int64_t m, int64_t n) {
  const CpuTraits& cpu = target.cpu;
  if (cpu.dot.lanes > 1) return tile_shapes(target, DType::i32, m, n);
  // The sums are in general registers, of which four can be spared. With a vector unit they should
  // be neighbours, to make one vector for the epilogue.
  const int rows = cpu.vector_bytes > 0 || m == 1 ? 1 : 2;
  return {{rows, static_cast<int>(std::min<int64_t>(4 / rows, n)), 1}};
}

double total_cycles(const Problem& problem, const Matmul& p) {
  const double rows = p.tile.rows;
  const auto steps = static_cast<double>(ceil_div(p.depth(), step_depth(problem, p)));
  const auto panel_cycles = [&](int64_t count) {
    const auto vectors = static_cast<double>(count);
    constexpr double start_cycles = 12;
    const double step = std::max((rows + 0.5) * vectors, rows + vectors + 2) * cycles_per_operation;
    return count == 0 ? 0
                      : start_cycles + (steps * step) +
                            ((rows + 1) * vectors * operation_cycles(problem) / 2);
  };
  const int64_t whole = p.strips() / p.tile.vectors;
  const double tile = (static_cast<double>(whole) * panel_cycles(p.tile.vectors)) +
                      panel_cycles(p.strips() % p.tile.vectors);
  return tile * static_cast<double>(p.tiles() * p.contraction.size(p.batch));
}

}  // namespace

bool suits_dot(const Problem& problem, const Matmul& p) {
  const Contraction& c = p.contraction;
  const auto fits = [&](const Contraction::Operand& operand) {
    const DType dtype = problem.graph[operand.node].dtype;
    return is_integer(dtype) && !is_storage_only(dtype) &&
           bits(dtype) + (is_signed(dtype) ? 0 : 1) <= problem.target.cpu.dot.bits;
  };
  return c.accumulator == DType::i32 && p.columns == Matmul::Columns::packed && fits(c.rows) &&
         fits(c.columns) && !c.k.empty() && is_static(extents_of(c.domain, c.k)) &&
         c.domain[p.n].is_constant();
}

void add_dot(const Problem& problem, Matmul p, Candidates& candidates) {
  const Contraction& c = p.contraction;
  if (p.panel_dtype != DType::i8 && problem.target.cpu.vector_bytes == 0)
    p.panel_dtype = DType::i16;
  for (const TileShape& tile : dot_tiles(problem.target, c.size(p.m), c.domain[p.n].high())) {
    p.tile = tile;
    // Each block gathers the rows again, so blocks are as large as the cache and the workers allow.
    constexpr int64_t enough_tasks = 8;
    const int64_t blocks =
        std::max(ceil_div(p.panels() * p.panel_bytes(), problem.target.cpu.l2_bytes / 2),
                 ceil_div(enough_tasks, p.tiles() * c.size(p.batch)));
    p.panels_per_block = ceil_div(p.panels(), blocks);
    candidates.push_back({fmt::format("dot_{}x{}", tile.rows, p.width()),
                          total_cycles(problem, p) * nanoseconds_per_cycle,
                          [p](KernelWriter& writer) { DotWriter(writer, p).write(); }});
  }
}

}  // namespace ingot::cpu
