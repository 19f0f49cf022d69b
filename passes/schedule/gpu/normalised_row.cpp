#include "passes/schedule/gpu/normalised_row.h"

#include <algorithm>
#include <numeric>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {

NormalisedRow::NormalisedRow(KernelWriter& writer, Grid& grid, const Contraction& contraction)
    : w_(writer), grid_(grid), contraction_(contraction) {
  const int64_t length = contraction.size(contraction.k);
  lanes_ = static_cast<int>(std::gcd(length, 4));
  memory_ = grid.allocate(4 * length);
  for (int64_t start = 0; start < length; start += grid.threads() * lanes_) {
    const Index first = grid.thread() * lanes_ + start;
    Piece& piece = pieces_.emplace_back(Piece{first, first + Builder::lane(lanes_)});
    add_guard(piece.guards, length - 1 - first);
  }
}

void NormalisedRow::read_constants_ahead() {
  const auto is_wanted = [&](NodeId id) {
    return w_.problem.graph[id].is<node::Constant>() && id != contraction_.columns.node;
  };
  for (const Piece& piece : pieces_) {
    Indices point(contraction_.domain.size());
    point.back() = piece.positions;
    read_within_ahead(w_, point, lanes_, piece.guards, is_wanted);
  }
}

void NormalisedRow::compute() {
  Builder& b = w_.b;
  Exchange exchange(w_, grid_, grid_.threads(), 1);
  Indices point(w_.problem.group.domain.size());
  for (const Element& statistic : w_.problem.group.statistics) {
    const Reduction reduction(w_, statistic);
    const Combine combine = [&](const Values& x, const Values& y) {
      return Values{w_.apply(reduction.op(), {x[0], y[0]})};
    };
    Values partial = reduction.initial(lanes_);
    for (const Piece& piece : pieces_)
      partial = reduction.step(partial, point, {piece.positions}, lanes_, piece.guards);
    w_.define(statistic.node, exchange.all_reduce(join_lanes(b, partial, 1, combine), combine)[0]);
  }
  point.emplace_back();
  for (const Piece& piece : pieces_) {
    point.back() = piece.positions;
    const Value value = read_or_zero(w_, contraction_.rows, point, piece.guards, lanes_);
    b.store(b.advance(memory_, piece.first * 4), w_.convert(value, DType::f32), 4 * lanes_,
            b.holds(piece.guards));
  }
  grid_.barrier();
}

Value NormalisedRow::load(const Index& position, int lanes, const Indices& guards) {
  const int width = position.uses(Variable::Kind::lane) ? lanes : 1;
  return w_.b.load({DType::f32, width},
                   w_.b.advance(memory_, (position - Builder::lane(width)) * 4),
                   std::min(chunk_bytes, 4 * width), w_.holds(guards, lanes));
}

}  // namespace ingot::gpu
