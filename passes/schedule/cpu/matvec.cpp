// A few rows times large or narrow weights, in floats and at the speed of memory: each byte is read
// once, in order, and is converted in a register. Parameters are applied once a block, by the
// formula of block_dot.h.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/error.h"
#include "passes/schedule/cpu/block_dot.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

constexpr int strip_width = WeightFormat::simd_width;
constexpr int float_bytes = 4;
constexpr int quad = BlockDot::quad;

struct Matvec {
  Contraction contraction;
  WeightFormat format;
  int rows;
  int lanes;
  /// The weights are a constant, which lies in strips one vector wide as `write_matmul` packs it,
  /// so that entry points with more rows share it.
  bool is_plain = false;
  bool prefetches = true;
  int strips = 1;  // that are read side by side

  int vectors() const { return strips * strip_width / lanes; }
  /// Floats make one block.
  int64_t block() const { return format.is_quantized() ? format.block() : format.depth; }
  int64_t blocks() const { return ceil_div(format.depth, block()); }
  /// The rows that a loop takes at once: whole blocks, and whole tiles.
  int64_t step() const { return std::lcm(block(), format.tile_depth()); }
};

/// An integer is moved to the highest byte of a word, where it has its sign. Its x makes up for
/// that.
constexpr double integer_unit = 0x1p-24;

class MatvecWriter {
 public:
  MatvecWriter(KernelWriter& writer, const Matvec& matvec)
      : w_(writer),
        b_(writer.b),
        p_(matvec),
        c_(matvec.contraction),
        format_(matvec.format),
        blocks_(format_.padded_depth() / p_.block()),
        weights_(find_weights()),
        scratch_(b_.builtin(instruction::Builtin::Kind::scratch)) {}

  void write() {
    b_.kernel().scratch_bytes = p_.rows * blocks_ * (p_.block() + 1) * float_bytes;
    for (int row = 0; row < p_.rows; ++row)
      b_.loop(0, blocks_, [&](const Index& block) { prepare(row, block); });
    const int64_t width = int64_t{p_.strips} * strip_width;
    const int64_t whole = format_.columns / width;
    const int64_t work = format_.depth * p_.rows * p_.vectors();
    for_each_point(w_, {ceil_div(format_.columns, width)}, work, [&](const Indices& task) {
      b_.branch(
          b_.holds(Indices{whole - 1 - task[0]}), [&] { return write_panel(task[0], width); },
          [&] { return write_panel(whole, format_.columns % width); });
    });
  }

 private:
  Value find_weights() {
    if (!p_.is_plain) return w_.weights(c_.columns.node, format_);
    const Dims shape{ceil_div(format_.columns, p_.lanes), format_.depth, p_.lanes};
    const Indices at = axes(to_shape(shape));
    Indices point(c_.domain.size());
    point[c_.k[0]] = at[1];
    point[c_.n[0]] = at[0] * p_.lanes + at[2];
    return w_.constant(pack(w_.problem.graph, c_.columns, shape, point,
                            inside(point, c_.domain, c_.n), format_.element));
  }

  Indices point_of(int row) const {
    Indices point(c_.domain.size());
    set_position(point, c_.domain, c_.m, row);
    return point;
  }

  // Scratch memory holds the rows' elements, and then each block's sum of them.
  Value element_at(int row, const Index& k) {
    return b_.advance(scratch_, (k + row * blocks_ * p_.block()) * float_bytes);
  }
  Value total_at(int row, const Index& block) { return element_at(p_.rows, block + row * blocks_); }

  void prepare(int row, const Index& block) {
    const auto run = static_cast<int>(std::gcd(p_.block(), strip_width));
    const auto copy = [&](const Index& number, const Values& so_far) {
      const Index first = block * p_.block() + number * run;
      Indices point = point_of(row);
      set_position(point, c_.domain, c_.k, first + Builder::lane(run));
      Access access = c_.rows.access.at(point);
      access.fill = {w_.problem.graph[c_.rows.node].dtype, 0};
      add_guard(access.guards, format_.depth - 1 - first - Builder::lane(run));
      const Value x = w_.convert(w_.read(c_.rows.node, access, run), DType::f32);
      b_.store(element_at(row, first), format_.is_quantized()
                                           ? b_.compute(Op::multiply, {x, b_.like(x, integer_unit)})
                                           : x);
      return so_far.empty() ? so_far : Values{b_.compute(Op::add, {so_far[0], x})};
    };
    const int64_t runs = p_.block() / run;
    if (!format_.is_quantized() || !has_offsets(format_))
      return static_cast<void>(b_.loop(0, runs, {}, copy));
    const Value zero = b_.literal({DType::f32, 0}, run);
    const Values sum = Summation::of(DType::f32, runs).loop(w_, runs, 1, {zero}, copy);
    b_.store(total_at(row, block), across_lanes(w_, Op::add, sum[0]));
  }

  /// The same place in the next panel is fetched too, which keeps the memory busy.
  Value load(DType dtype, const Index& position, bool starts_line) {
    const Value place = b_.advance(weights_, position * bytes(dtype));
    if (starts_line && p_.prefetches)
      b_.emit(instruction::Prefetch{1}, {b_.advance(place, p_.strips * format_.strip_bytes())});
    return b_.load({dtype, p_.lanes}, place, p_.lanes * bytes(dtype));
  }

  WeightLoader loader_for(const Index& column) {
    return load_once([this, starts_line = column % strip_width == 0](DType dtype, const Index& at) {
      return load(dtype, at, starts_line);
    });
  }

  Value read_weights(const Index& k, const Index& column, const WeightLoader& words) {
    if (!format_.is_quantized()) {
      const int64_t width = p_.is_plain ? p_.lanes : strip_width;
      const int64_t offset = k.constant() * width * bytes(format_.element);
      return load(format_.element,
                  p_.is_plain ? column * format_.depth + k * width : format_.float_at(k, column),
                  column % width == 0 && offset % cache_line == 0);
    }
    const int64_t byte = (k % quad).constant();
    const Value all = b_.bitcast(read_quad(b_, format_, k - byte, column, words), DType::u8);
    const Value centred = b_.compute(Op::subtract, {all, b_.like(all, middle_of(format_))});
    std::vector<int> picks;
    for (int i = 0; i < quad * p_.lanes; ++i)
      picks.push_back(i % quad == quad - 1 ? i / quad * quad + static_cast<int>(byte)
                                           : quad * p_.lanes + i);
    return b_.bitcast(b_.swizzle({centred, b_.like(all, 0)}, picks), DType::i32);
  }

  /// sum(x (q - c)) over the block that starts at row `start`, for one row after another.
  Values multiply(const Index& start, const Indices& columns) {
    const auto results = static_cast<int>(p_.rows * columns.size());
    // Several sums for each result hide the latency of one another.
    constexpr int enough_sums = 8;
    constexpr int most_chains = 4;
    const int chains = std::clamp(enough_sums / results, 1, most_chains);
    const auto take = [&](const Index& first, int64_t count, Values sums) {
      std::vector<WeightLoader> words;
      for (const Index& column : columns) words.push_back(loader_for(column));
      for (int64_t k = 0; k < count; ++k) {
        Values weights(columns.size());
        auto sum = sums.begin() + (k % chains * results);
        for (int row = 0; row < p_.rows; ++row) {
          const Value x = b_.load({DType::f32}, element_at(row, first + k));
          for (size_t v = 0; v < columns.size(); ++v) {
            if (row == 0)
              weights[v] = w_.convert(read_weights(first + k, columns[v], words[v]), DType::f32);
            *sum = multiply_add(w_, x, weights[v], *sum);
            ++sum;
          }
        }
      }
      return sums;
    };
    const int64_t unroll = std::max<int64_t>(format_.tile_depth(), format_.is_quantized() ? 16 : 4);
    const int64_t trips = p_.block() / unroll;
    const int64_t each = ceil_div(unroll, chains);
    Values sums(static_cast<size_t>(chains) * results, b_.literal({DType::f32, 0}, p_.lanes));
    sums = Summation::of_tile(DType::f32, trips * each)
               .loop(w_, trips, each, sums, [&](const Index& i, const Values& so_far) {
                 return take(start + i * unroll, unroll, so_far);
               });
    sums = take(start + trips * unroll, p_.block() % unroll, sums);
    for (int i = chains * results; i-- > results;)
      sums[i - results] = b_.compute(Op::add, {sums[i - results], sums[i]});
    sums.resize(results);
    return sums;
  }

  Values take_block(const Index& block, const Indices& columns, Values totals) {
    const Index k = block * p_.block();
    Values sums = multiply(k, columns);
    if (!format_.is_quantized()) return sums;
    for (size_t v = 0; v < columns.size(); ++v) {
      const WeightLoader load = loader_for(columns[v]);
      const Value scale = read_parameter(w_, format_, WeightFormat::scales, k, columns[v], load);
      for (int row = 0; row < p_.rows; ++row) {
        const size_t i = (row * columns.size()) + v;
        totals[i] = multiply_add(w_, sums[i], scale, totals[i]);
        if (!has_offsets(format_)) continue;
        totals[i] = multiply_add(w_, b_.load({DType::f32}, total_at(row, block)),
                                 read_offset(w_, format_, k, columns[v], load), totals[i]);
      }
    }
    return totals;
  }

  Values write_panel(const Index& panel, int64_t width) {
    Indices columns;
    for (int64_t first = 0; first < width; first += p_.lanes)
      columns.push_back(panel * (int64_t{p_.strips} * strip_width) + first);
    Values sums(p_.rows * columns.size(), b_.literal({DType::f32, 0}, p_.lanes));
    const int64_t each = p_.step() / p_.block();
    sums = Summation::of(DType::f32, blocks_)
               .loop(w_, blocks_ / each, each, sums, [&](const Index& step, Values totals) {
                 for (int64_t i = 0; i < each; ++i)
                   totals = take_block(step * each + i, columns, totals);
                 return totals;
               });
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto v = static_cast<int64_t>(i % columns.size());
      const auto lanes = static_cast<int>(std::min<int64_t>(p_.lanes, width - (v * p_.lanes)));
      Indices point = point_of(static_cast<int>(i / columns.size()));
      point[c_.n[0]] = columns[v] + Builder::lane(lanes);
      w_.define(w_.problem.group.reductions[0].node, b_.extract(sums[i], 0, lanes));
      w_.store(point, lanes);
    }
    return {};
  }

  KernelWriter& w_;
  Builder& b_;
  const Matvec& p_;
  const Contraction& c_;
  const WeightFormat& format_;
  int64_t blocks_;
  Value weights_;
  Value scratch_;
};

bool has_few_rows(const Problem& problem, const Contraction& c) {
  constexpr int64_t most_rows = 4;
  const CpuTraits& cpu = problem.target.cpu;
  return cpu.vector_bytes > 0 && !cpu.microcontroller && c.accumulator == DType::f32 &&
         is_static(c.domain) && c.batch.empty() && c.n.size() == 1 && c.size(c.m) <= most_rows &&
         c.rows.access.guards.empty();
}

std::optional<Matvec> analyse(const Problem& problem, const Contraction& c, DType panel_dtype) {
  if (!has_few_rows(problem, c)) return {};
  Matvec p{c, {}, static_cast<int>(c.size(c.m)), lanes_of(problem.target, DType::f32)};
  if (const std::optional<WeightFormat> format = format_of_columns(problem, c)) {
    p.format = *format;
    const bool has_whole_quads =
        p.block() % quad == 0 && p.step() == std::max(p.block(), format->tile_depth());
    return has_whole_quads || !format->is_quantized() ? std::optional(p) : std::nullopt;
  }
  // Weights that the cache may hold are better served by a wide tile.
  p.format = {c.size(c.k), c.size(c.n), panel_dtype, bits(panel_dtype)};
  p.is_plain = is_packable(problem.graph, c.columns) && is_float(panel_dtype) && c.k.size() == 1 &&
               p.format.columns >= strip_width &&
               p.format.byte_size() > problem.target.cpu.l2_bytes / 2;
  return p.is_plain ? std::optional(p) : std::nullopt;
}

/// The operations for one weight of one vector, with more where the sums outgrow the registers.
double operations(const CpuTraits& cpu, const Matvec& p) {
  const double decoding = p.format.is_quantized() ? 2 : 1;
  const double loads = 1.0 / p.vectors();
  const int sums = p.rows * p.vectors() * 2;
  const double spilling = sums + p.vectors() + 2 > cpu.vector_registers ? 2 : 1;
  return (decoding + (p.rows * (1 + (loads / 4)))) * spilling;
}

/// Fetching ahead serves one stream best, and the processor's own prefetcher four.
double memory_cycles(const Matvec& p) {
  const int streams = p.is_plain ? p.vectors() : p.strips;
  const int misfit = p.prefetches ? p.strips : std::abs(streams - 4);
  const auto size = static_cast<double>(p.format.byte_size());
  return size * (1 + (0.01 * misfit)) / memory_bytes_per_cycle / 2;
}

}  // namespace

bool add_matvec(const Problem& problem, const Contraction& c, DType panel_dtype,
                Candidates& candidates) {
  std::optional<Matvec> p = analyse(problem, c, panel_dtype);
  if (!p) return false;
  const CpuTraits& cpu = problem.target.cpu;
  // Floats need so little work that loads run far ahead anyway. Measured with AVX2, a prefetch then
  // costs a quarter of the speed; with AVX-512 it gains.
  p->prefetches = p->format.is_quantized() || cpu.vector_bytes != 32;
  for (p->strips = 1; p->strips <= (p->prefetches ? 2 : 4); p->strips *= 2) {
    const auto vectors = static_cast<double>(p->format.depth * p->format.columns) / p->lanes;
    const double cycles =
        std::max(vectors * operations(cpu, *p) * cycles_per_operation, memory_cycles(*p));
    candidates.push_back({fmt::format("matvec_{}x{}", p->rows, p->strips * strip_width),
                          cycles * nanoseconds_per_cycle, [chosen = *p](KernelWriter& writer) {
                            MatvecWriter(writer, chosen).write();
                          }});
  }
  return true;
}

}  // namespace ingot::cpu
