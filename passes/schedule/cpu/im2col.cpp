// A matmul's rows as a dense matrix of its instruction's A, so that the inner loop is the same for
// every window, stride and layout.
#include <algorithm>
#include <bit>

#include "passes/schedule/cpu/instruction_choice.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/matmul.h"
#include "passes/schedule/math/lanes.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

class Im2colWriter {
 public:
  Im2colWriter(KernelWriter& writer, const Matmul& matmul)
      : w_(writer),
        b_(writer.b),
        p_(matmul),
        c_(matmul.contraction),
        scales_(matmul.instruction.sums == DType::f16),
        dtype_(scales_ ? DType::f32 : matmul.instruction.a),
        lanes_(lanes_of(writer.problem.target, dtype_)),
        source_(writer.problem.locate(c_.rows.node, c_.rows.access)) {
    if (source_ && (!source_->guards.empty() || !w_.pad(*source_->placement))) source_.reset();
  }

  int64_t scratch_bytes() const {
    // Loads reach beyond the last row, which may be here or in a row pipeline's ring just before.
    if (is_in_place() && !is_staged()) return overreach();
    return rows_bytes() + (is_staged() ? p_.instruction.m * stage_bytes() : 0) +
           (scales_ ? 4 * most_rows() : 0);
  }

  Im2col write(const Indices& point, const Index& first, const Index& count, Value scratch) {
    const auto point_of = [&](const Index& row) {
      Indices at = point;
      set_position(b_, at, c_.domain, p_.m, first + row);
      return at;
    };
    const auto staged = [&](const Index& row, int slot) {
      if (is_in_place()) return source_at(point_of(row));
      const Value stage = b_.advance(scratch, rows_bytes() + (slot * stage_bytes()));
      gather(point_of(row), stage);
      return stage;
    };
    const auto place_of = [&](const Index& row) {
      return b_.advance(scratch, row * p_.row_bytes());
    };
    Im2col result{scratch};
    if (scales_) {
      result.factors = b_.advance(scratch, rows_bytes() + stage_bytes());
      const int headroom = f16_headroom(w_.problem.graph, c_);
      b_.loop(0, count, [&](const Index& row) {
        b_.store(b_.advance(result.factors, row * 4),
                 scale(staged(row, 0), place_of(row), headroom));
      });
    } else if (is_staged()) {
      b_.loop(0, ceil_div(count, 2), [&](const Index& pair) {
        interleave({staged(2 * pair, 0), staged(min(2 * pair + 1, count - 1), 1)},
                   place_of(2 * pair));
      });
    } else if (is_in_place()) {
      result.rows = source_at(point_of(0));
    } else if (is_dense()) {
      const Value from = source_at(point_of(0));
      b_.loop(0, ceil_div(count * c_.size(p_.k), lanes_),
              [&](const Index& i) { copy(from, scratch, i * lanes_, lanes_); });
    } else {
      b_.loop(0, count, [&](const Index& row) { gather(point_of(row), place_of(row)); });
    }
    return result;
  }

 private:
  /// Whether the rows get their last form from a copy that holds only one or two.
  bool is_staged() const { return scales_ || p_.instruction.m == 2; }
  /// AMX has its own way to read rows where they lie, since its loads reach further.
  bool is_in_place() const {
    return is_dense() && source_dtype() == dtype_ && !p_.instruction.is_amx();
  }

  int64_t overreach() const { return int64_t{2} * w_.problem.target.cpu.vector_bytes; }
  int64_t most_rows() const { return p_.tiles_per_task * round_up(p_.tile.rows, p_.instruction.m); }
  int64_t rows_bytes() const {
    return round_up(most_rows() * p_.row_bytes(), bytes(dtype_)) + overreach();
  }
  int64_t stage_bytes() const { return (p_.depth() * bytes(dtype_)) + overreach(); }

  void interleave(const Values& rows, Value to) {
    b_.loop(0, ceil_div(p_.row_bytes(), 16), [&](const Index& i) {
      Values steps;  // two of each row
      for (const Value row : rows)
        steps.push_back(b_.load({DType::i64, 2}, b_.advance(row, i * 16), 1));
      b_.store(b_.advance(to, i * 32), b_.swizzle(steps, {0, 2, 1, 3}), 1);
    });
  }

  /// Rounds a row to f16, times the power of two that puts its largest element just below
  /// 2^`headroom`. Gives the reciprocal of that power.
  Value scale(Value row, Value to, int headroom) {
    constexpr int lanes = 16;
    const auto for_each_vector = [&](Values initial, const VectorBody& body) {
      const Values most =
          for_whole_vectors(b_, 0, p_.depth() / lanes, lanes, std::move(initial), body);
      return for_last_vector(b_, p_.depth(), lanes, most, body);
    };
    const auto load = [&](const Index& k, int count, const Indices& guards) {
      return b_.load({DType::f32, count}, b_.advance(row, at_lane({k}, 0)[0] * 4), 1,
                     b_.holds(guards, count));
    };
    const auto lanes_of = [&](Value value) { return math::Lanes{&b_, &w_.problem.target, value}; };
    const Value largest = for_each_vector(
        {b_.literal({DType::u32, 0}, lanes)},
        [&](const Index& k, int count, const Indices& guards, const Values& so_far) {
          const math::Lanes bits = lanes_of(load(k, count, guards)).unsigned_bits() << 1;
          return Values{b_.compute(Op::max, {so_far[0], bits.value})};
        })[0];
    // As biased exponents. Both powers are normal numbers, even beside zeros or an infinity.
    const math::Lanes exponent = lanes_of(across_lanes(w_, Op::max, largest)) >> 24;
    const math::Lanes reciprocal = math::at_least(exponent + 1, headroom + 1) - headroom;
    const math::Lanes factor = ((254 - reciprocal) << 23).as(DType::f32);
    for_each_vector({}, [&](const Index& k, int count, const Indices&, const Values&) {
      const Value scaled = b_.compute(Op::multiply, {load(k, count, {}), factor.value});
      b_.store(b_.advance(to, at_lane({k}, 0)[0] * 2), w_.convert(scaled, DType::f16));
      return Values{};
    });
    return (reciprocal << 23).as(DType::f32).value;
  }

  /// The elements after a row, which meet weights of zero.
  int overhang() const { return static_cast<int>(p_.depth() - c_.size(p_.k)); }

  bool is_dense() const {
    std::vector<int> all = p_.m;
    all.insert(all.end(), p_.k.begin(), p_.k.end());
    return has_fixed_lines(extents_of(c_.domain, p_.m)) &&
           contiguous_count(all) == std::ssize(all) &&
           (overhang() == 0 || (p_.m.empty() && !is_float(dtype_)));
  }

  /// How many of the last of `axes` lie in memory as one run.
  int contiguous_count(const std::vector<int>& axes) const {
    int64_t run = 1;
    int count = 0;
    for (auto i = axes.rbegin(); source_ && i != axes.rend(); ++i, ++count) {
      if (source_->offset.stride({Variable::Kind::axis, *i}) != run) break;
      run *= c_.domain[*i].high();
    }
    return count;
  }

  Value source_at(const Indices& point) {
    const Index offset = source_->offset.substitute(Variable::Kind::axis, point);
    return b_.advance(w_.pointer(source_->placement->buffer), offset * bytes(source_dtype()));
  }
  DType source_dtype() const { return source_->placement->layout.dtype; }

  void store(Value to, const Index& position, Value elements) {
    b_.store(b_.advance(to, position * bytes(dtype_)),
             scales_ ? w_.convert(elements, dtype_) : to_a(w_, p_.instruction, elements));
  }

  void copy(Value from, Value to, const Index& position, int lanes) {
    store(to, position,
          b_.load({source_dtype(), lanes}, b_.advance(from, position * bytes(source_dtype()))));
  }

  /// A run at a time. Its last piece may reach beyond its end, and the next run overwrites that.
  void gather(Indices point, Value row) {
    const int contiguous = contiguous_count(p_.k);
    const std::vector<int> inner(p_.k.end() - std::max(contiguous, 1), p_.k.end());
    const std::vector<int> outer(p_.k.begin(), p_.k.end() - std::ssize(inner));
    const Shape extents = extents_of(c_.domain, outer);
    const int64_t run = c_.size(inner);
    constexpr int64_t most_pieces = 24;
    const int64_t unroll = contiguous > 0 ? most_pieces : 1;
    loop_nest(b_, extents, {}, unroll / ceil_div(run, lanes_),
              [&](const Indices& k, const Values&) {
                for (size_t i = 0; i < outer.size(); ++i) point[outer[i]] = k[i];
                const Value to = b_.advance(row, flatten(k, bounds(extents)) * run * bytes(dtype_));
                const auto piece = [&](const Index& first, int count) {
                  if (contiguous > 0)
                    return copy(source_at(point), to, first,
                                static_cast<int>(std::bit_ceil<unsigned>(count)));
                  Indices at = point;
                  set_position(at, c_.domain, inner, first + Builder::lane(count));
                  store(to, first, w_.read_as_stored(c_.rows.node, c_.rows.access.at(at), count));
                };
                loop_nest(b_, {run / lanes_}, {}, unroll, [&](const Indices& i, const Values&) {
                  piece(i[0] * lanes_, lanes_);
                  return Values{};
                });
                if (run % lanes_ != 0) piece(run / lanes_ * lanes_, static_cast<int>(run % lanes_));
                return Values{};
              });
    // A weight of zero does not cancel a NaN.
    if (is_float(dtype_) && overhang() > 0)
      store(row, c_.size(p_.k), b_.literal({dtype_, 0}, overhang()));
  }

  KernelWriter& w_;
  Builder& b_;
  const Matmul& p_;
  const Contraction& c_;
  bool scales_;
  DType dtype_;  // that rows are gathered in
  int lanes_;
  std::optional<Location> source_;  // if the rows can be read freely, and a little beyond
};

}  // namespace

Im2col write_im2col(KernelWriter& writer, const Matmul& matmul, const Indices& point,
                    const Index& first, const Index& count, Value scratch) {
  return Im2colWriter(writer, matmul).write(point, first, count, scratch);
}

int64_t im2col_bytes(KernelWriter& writer, const Matmul& matmul) {
  return Im2colWriter(writer, matmul).scratch_bytes();
}

}  // namespace ingot::cpu
