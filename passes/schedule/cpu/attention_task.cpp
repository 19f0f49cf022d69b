#include "passes/schedule/cpu/attention_task.h"

#include <algorithm>

#include "passes/graph/domain.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/math/lanes.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

const node::Attention& settings(const KernelWriter& writer) {
  return *writer.problem.attention()->as<node::Attention>();
}

bool has_key_ranges(const KernelWriter& writer) {
  return settings(writer).accesses.size() > settings(writer).key_range();
}

Value as_i32(Builder& b, const Index& index) { return b.convert(b.value(index), DType::i32); }

/// First, last, second, last but one...: under a causal mask, any run of tasks is then a fair
/// share.
Index from_both_ends(Builder& b, const Index& position, const Index& count) {
  if (count.high() <= 2) return position;
  const Value chosen =
      b.compute(Op::select, {b.holds(Indices{-(position % 2)}), as_i32(b, position / 2),
                             as_i32(b, count - 1 - position / 2)});
  return b.bind(chosen, 0, count.high() - 1);
}

}  // namespace

int64_t KeySplit::floats_per_query(const Attention& attention) {
  constexpr int64_t line = cache_line / 4;
  return round_up(attention.value_features(), line) + line;
}

Value ScratchArray::load(const Index& element, int lanes) const {
  return b_->load({DType::f32, lanes}, from(element).start_, 4 * lanes);
}

void ScratchArray::store(const Index& element, Value value) const {
  b_->store(from(element).start_, value, 4 * b_->type(value).lanes);
}

AttentionTask::AttentionTask(KernelWriter& writer, const Attention& attention, Indices batch_point,
                             const Index& first_query, std::optional<KeySplit> split)
    : w(writer),
      p(attention),
      lanes(lanes_of(writer.problem.target, DType::f32)),
      split(std::move(split)),
      b_(writer.b),
      batch_point_(std::move(batch_point)),
      first_query_(first_query),
      query_count_(min(p.query_count() - first_query, p.queries_per_task)),
      scratch_bytes_(cache_line) {}

void AttentionTask::run(const Form& form) {
  const Index panels = ceil_div(query_count_, form.panel_queries);
  const bool skips = has_key_ranges(w);
  const ScratchArray ranges = allocate(skips ? 2 * panels.high() : 0);
  const auto begin_panel = [&](const Index& panel, const Values& all) {
    form.begin(panel);
    if (!skips) return all;
    const Index first = panel * form.panel_queries;
    const Values own = find_range(first, min(first + form.panel_queries, query_count_));
    for (const int side : {0, 1}) ranges.store(2 * panel + side, b_.bitcast(own[side], DType::f32));
    return Values{b_.compute(Op::min, {all[0], own[0]}), b_.compute(Op::max, {all[1], own[1]})};
  };
  const Values nothing = skips ? Values{as_i32(b_, p.key_count()), as_i32(b_, 0)} : Values{};
  const Values all = b_.loop(0, panels, nothing, begin_panel);

  const int64_t keys = p.key_count().high();
  const auto block_of = [&](const Index& first, const Index& end) {
    return KeyBlock{bounded(b_, first, 0, keys - 1),
                    bounded(b_, end - first, 1, std::min(p.keys_per_block, keys))};
  };
  Index first = skips ? as_key(all[0]) : 0;
  Index end = skips ? as_key(all[1]) : p.key_count();
  if (split) {
    const Index length = max(ceil_div(end - first, p.key_parts * lanes) * lanes, p.keys_per_block);
    first = first + split->part * length;
    end = min(end, first + length);
  }
  b_.loop(0, ceil_div(end - first, p.keys_per_block), [&](const Index& number) {
    const Index start = first + number * p.keys_per_block;
    const KeyBlock block = block_of(start, min(start + p.keys_per_block, end));
    if (form.prepare) form.prepare(block);
    b_.loop(0, panels, [&](const Index& panel) {
      if (!skips) return form.attend(panel, block, block);
      const auto side = [&](int i) {
        return as_key(b_.bitcast(ranges.load(2 * panel + i), DType::i32));
      };
      const Index from = max(side(0), block.first);
      const Index to = min(side(1), block.first + block.count);
      b_.when(b_.holds(Indices{to - from - 1}),
              [&] { form.attend(panel, block, block_of(from, to)); });
    });
  });
  b_.loop(0, panels, form.finish);
}

Values AttentionTask::find_range(const Index& first_query, const Index& end_query) {
  const auto widen = [&](const Index& query, const Values& so_far) {
    const KeyRange own = key_range_at(w, point(query), 1, {}).value_or(KeyRange{});
    return Values{b_.compute(Op::min, {so_far[0], own.first}),
                  b_.compute(Op::max, {so_far[1], own.end})};
  };
  return b_.loop(first_query, end_query, {as_i32(b_, p.key_count()), as_i32(b_, 0)}, widen);
}

Index AttentionTask::as_key(Value position) const {
  return b_.bind(position, 0, p.key_count().high());
}

ScratchArray AttentionTask::allocate(int64_t floats) {
  const Value start = b_.advance(b_.builtin(instruction::Builtin::Kind::scratch), scratch_bytes_);
  scratch_bytes_ += round_up(4 * floats, cache_line);
  b_.kernel().scratch_bytes = std::max(b_.kernel().scratch_bytes, scratch_bytes_);
  return {b_, start};
}

Indices AttentionTask::point(const Index& query, const Index& key) const {
  Indices result = batch_point_;
  const Index position = first_query_ + query;
  set_position(result, p.mixing.domain, p.queries, position / p.heads_per_group);
  if (p.heads_per_group > 1) {
    Index& head = result[p.batch.back()];
    head = head * p.heads_per_group + position % p.heads_per_group;
  }
  result[p.key_axis()] = key;
  return result;
}

int64_t AttentionTask::features_of(Operand operand) const {
  return operand == Operand::values ? p.value_features() : p.features();
}

bool AttentionTask::runs_along_keys(Operand operand) const {
  const NodeId id = w.problem.attention()->operands[operand];
  const Placement& placement = w.problem.placements[id.number];
  if (w.problem.group.computes(id) || !placement) return false;
  const Index offset = placement.layout.offset(settings(w).accesses[operand].coordinates);
  return lanes > 1 && step_along(offset, p.key_axis()) == 1;
}

Access AttentionTask::access_to(Operand operand, const Index& row, const Index& feature) const {
  Indices where = operand == Operand::queries ? point(row) : point(0, row);
  if (operand == Operand::values) {
    set_position(where, p.mixing.domain, p.mixing.n, feature);
  } else {
    where[p.feature_axis()] = feature;
  }
  return settings(w).accesses[operand].at(where);
}

Value AttentionTask::read(Operand operand, const Index& row, const Index& feature, int count,
                          const Indices& guards, DType dtype) {
  return read_or_zero(w, w.problem.attention()->operands[operand], access_to(operand, row, feature),
                      guards, count, dtype);
}

Value AttentionTask::read_keys(Operand operand, const Index& first, const Index& feature,
                               const Indices& guards) {
  return read(operand, first + Builder::lane(lanes), feature, lanes, guards);
}

Value AttentionTask::read_features(Operand operand, const Index& row, const Index& first,
                                   int count) {
  const Value some = read(operand, row, first + Builder::lane(count), count);
  return count == lanes ? some : b_.join({some, b_.literal({DType::f32, 0}, lanes - count)});
}

void AttentionTask::prefetch(Operand operand, const Index& key, const Index& first, int64_t count) {
  if (has_one_block() || runs_along_keys(operand) || w.problem.target.cpu.microcontroller) return;
  if (p.decoded_rows == 1) return;  // it then reads fast enough for the processor's own prefetcher
  const NodeId id = w.problem.attention()->operands[operand];
  const std::optional<Location> start = w.problem.locate(id, access_to(operand, key, first));
  if (!start) return;
  const int size = bytes(start->placement->layout.dtype);
  for (int64_t offset = 0; offset < count * size; offset += cache_line) {
    b_.emit(instruction::Prefetch{2},
            {b_.advance(w.pointer(start->placement->buffer), start->offset * size + offset)});
  }
}

void AttentionTask::copy_features(Operand operand, const Index& row, const ScratchArray& to) {
  const auto copy = [&](const Index& feature, int count, const Indices&, const Values&) {
    const Index first = at_lane({feature}, 0)[0];
    to.store(first, read_features(operand, row, first, count));
    return Values{};
  };
  constexpr int64_t unroll = 8;
  loop_nest(
      b_, {features_of(operand) / lanes}, {}, unroll,
      [&](const Indices& vector, const Values&) { return copy(vector[0] * lanes, lanes, {}, {}); });
  for_last_vector(b_, features_of(operand), lanes, {}, copy);
}

Values AttentionTask::for_key_vectors(const KeyBlock& block, Values initial,
                                      const KeyVectorBody& body) {
  const Index whole = block.count / lanes;
  const Values most = b_.loop(0, whole, std::move(initial), [&](const Index& v, const Values& c) {
    return body(v * lanes, {}, c);
  });
  const Index left = block.count % lanes;
  return b_.branch(
      b_.holds(Indices{left - 1}),
      [&] { return body(whole * lanes, {left - 1 - Builder::lane(lanes)}, most); },
      [&] { return Values(most); });
}

void AttentionTask::modify_row(const Index& query, const KeyBlock& block,
                               const ScratchArray& scores) {
  for_key_vectors(block, {}, [&](const Index& key, const Indices& guards, const Values&) {
    const Indices where = point(query, block.first + key + Builder::lane(lanes));
    scores.store(key, logits_at(w, scores.load(key, lanes), where, guards));
    return Values{};
  });
}

RunningSums AttentionTask::allocate_sums(int64_t floats) {
  constexpr int64_t most_plain_blocks = 128;
  RunningSums sums{allocate(floats)};
  if (p.key_count().high() > most_plain_blocks * p.keys_per_block)
    sums.rounded_away = allocate(floats);
  return sums;
}

void AttentionTask::clear_sums(const RunningSums& sums, const Index& first, int64_t floats) {
  if (has_one_block()) return;
  const Value zero = b_.literal({DType::f32, 0}, lanes);
  b_.loop(0, floats / lanes, [&](const Index& vector) {
    sums.totals.store(first + vector * lanes, zero);
    if (sums.rounded_away) sums.rounded_away->store(first + vector * lanes, zero);
  });
}

void AttentionTask::accumulate(const RunningSums& sums, const Index& element, Value rescale,
                               Value more) {
  if (has_one_block()) return sums.totals.store(element, more);
  const int count = b_.type(more).lanes;
  const Value total = sums.totals.load(element, count);
  if (!sums.rounded_away) return sums.totals.store(element, multiply_add(w, total, rescale, more));
  const Value partial = multiply_add(w, sums.rounded_away->load(element, count), rescale, more);
  const CompensatedSums next =
      CompensatedSums{{partial}, {w.apply(Op::multiply, {total, rescale})}}.carried(w);
  sums.totals.store(element, next.totals[0]);
  sums.rounded_away->store(element, next.partials[0]);
}

Value AttentionTask::greater(Value running_max, Value logits) {
  const math::Lanes so_far{&b_, &w.problem.target, running_max};
  return math::at_least(so_far, so_far.with(logits)).value;
}

void AttentionTask::store(const Index& query, const ScratchArray& sums, Value denominator) {
  const auto store_vector = [&](const Index& feature, int count, const Indices&, const Values&) {
    Indices where = point(query);
    set_position(where, p.mixing.domain, p.mixing.n, feature);
    const PartialSoftmax whole{
        .sums = b_.extract(sums.load(at_lane({feature}, 0)[0], lanes), 0, count),
        .denominator = b_.broadcast(denominator, count)};
    w.define(w.problem.group.reductions[0].node, normalise(w, whole));
    w.store(where, count);
    return Values{};
  };
  for_whole_vectors(b_, 0, p.value_features() / lanes, lanes, {}, store_vector);
  for_last_vector(b_, p.value_features(), lanes, {}, store_vector);
}

void write_attention(KernelWriter& writer, const Attention& p) {
  Builder& b = writer.b;
  const Dims batch = bounds(p.batch_extents());
  const Value decodes =
      b.holds(Indices{p.most_decoded > 0 ? p.most_decoded - p.query_count() : -1});
  const Index blocks = ceil_div(p.query_count(), p.queries_per_task);
  const Index parts = clamp(ceil_div(p.key_count(), p.keys_per_block), 1, p.key_parts);
  const int64_t result_bytes = 4 * p.key_parts * p.most_decoded * KeySplit::floats_per_query(p);
  const bool splits = p.key_parts > 1;
  const Value results = splits ? writer.workspace(element_count(batch) * result_bytes) : Value{};
  const Value finished = splits ? writer.counters(element_count(batch)) : Value{};

  Shape tasks = p.batch_extents();
  tasks.push_back(splits ? parts : blocks);
  if (splits && (decodes || blocks.low() == 0)) {
    const Value busy = as_i32(b, min(blocks, 1) * parts);
    tasks.back() =
        b.bind(decodes ? b.compute(Op::select, {decodes, busy, as_i32(b, blocks)}) : busy, 0,
               std::max(blocks.high(), p.key_parts));
  }
  const int64_t work = p.queries_per_task * p.key_count().high() *
                       (p.features() + p.value_features()) /
                       lanes_of(writer.problem.target, DType::f32) / p.key_parts;
  for_each_point(writer, tasks, work, [&](Indices position) {
    const Index last = position.back();
    position.pop_back();
    Indices point(p.mixing.domain.size());
    for (size_t i = 0; i < p.batch.size(); ++i) point[p.batch[i]] = position[i];
    const auto write = [&](void (*form)(AttentionTask&), std::optional<KeySplit> split) {
      const Index block = split                    ? 0
                          : has_key_ranges(writer) ? from_both_ends(b, last, blocks)
                                                   : last;
      AttentionTask task(writer, p, point, block * p.queries_per_task, std::move(split));
      form(task);
      return Values{};
    };
    const auto decode = [&] {
      if (!splits) return write(write_decoding_attention, {});
      const Index number = flatten(position, batch);
      return write(write_decoding_attention, KeySplit{bounded(b, last, 0, p.key_parts - 1), parts,
                                                      b.advance(results, number * result_bytes),
                                                      b.advance(finished, number * 4)});
    };
    b.branch(decodes, decode,
             [&] { return write(p.uses_amx ? write_amx_attention : write_tiled_attention, {}); });
  });
}

}  // namespace ingot::cpu
