#include "passes/pipeline.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "passes/families.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/siblings.h"
#include "passes/graph/attention.h"
#include "passes/graph/checks.h"
#include "passes/graph/integers.h"
#include "passes/graph/operand_scales.h"
#include "passes/graph/precision.h"
#include "passes/graph/reciprocals.h"
#include "passes/graph/relative_positions.h"
#include "passes/graph/result_scales.h"
#include "passes/graph/shard.h"
#include "passes/graph/simplify.h"
#include "passes/graph/slices.h"
#include "passes/graph/status.h"
#include "passes/graph/weights.h"
#include "passes/memory/assign.h"
#include "passes/memory/images.h"
#include "passes/memory/interface.h"
#include "passes/memory/order.h"
#include "passes/plan/finish.h"
#include "passes/plan/launcher.h"

namespace ingot {
namespace {

/// Each step is verified, and dumped under `prefix` and its own name.
Graph run(const Passes& passes, Graph graph, const std::string& prefix,
          const PassOptions& options) {
  for (const Pass& pass : passes) {
    graph = pass.run(graph);
    verify(graph);
    if (options.dump) options.dump(fmt::format("{}.{}", prefix, pass.name), to_string(graph));
  }
  return graph;
}

/// From what an importer gives to the graph whose interface the caller sees.
Passes first_passes(const PassOptions& options) {
  return {{"imported", std::identity()},
          {"integers", compute_in_integers},
          {"weights", find_narrow_weights},
          {"quantization", expand_quantization},
          {"simplify", simplify},
          {"precision",
           [&](const Graph& graph) {
             return settle_precision(graph, options.precision, options.node_precisions);
           }},
          {"reciprocals", multiply_by_reciprocals},
          {"result_scales", fold_result_scales},
          {"operand_scales", hoist_operand_scales},
          {"simplify", simplify}};
}

/// From one device's share of that to the graph that all targets start from.
Passes shared_passes(Program& program) {
  return {{"relative_positions", tabulate_relative_positions},
          {"status", [&](const Graph& graph) { return compute_status(graph, program.failures); }},
          {"attention", recognise_attention},
          {"slices", push_slices},
          {"key_ranges", add_key_ranges},
          {"simplify", simplify}};
}

/// Lowers the entry points of one variant. They share its kernels.
class Lowering {
 public:
  /// Where memory is saved, tensors of more than `most_whole_bytes` go through row pipelines.
  Lowering(Variant& variant, const Family& family, const PassOptions& options,
           int64_t most_whole_bytes)
      : variant_(variant),
        family_(family),
        options_(options),
        most_whole_bytes_(most_whole_bytes) {}

  void add_entry(const Entry& entry, Program& program) {
    const auto& [name, graph] = entry;
    // The first buffer of every plan holds the run-time lengths.
    buffers_ = {{{Space::dims, 0, 0, 4 * std::ssize(program.symbols)}}};
    launcher_.begin_entry(graph);
    const PortPlacements ports = place_ports(graph, program.states, buffers_);
    add_region(graph, ports.inputs, ports.outputs, {}, false);
    variant_.plans.push_back(finish_plan(launcher_.steps(), buffers_, variant_, family_.plan,
                                         program.state_bytes, options_.io_in_arena));
    verify(variant_.plans.back(), variant_);
    if (options_.dump)
      options_.dump(name + "." + variant_.target.name + ".plan",
                    to_string(variant_.plans.back(), variant_));
  }

 private:
  void add_region(const Graph& graph, const std::vector<Placement>& inputs,
                  const std::vector<Placement>& outputs, const Predicate& predicate,
                  bool is_in_loop) {
    std::vector<Group> groups = fuse(graph, family_.computes_norm);
    if (family_.takes_wide_epilogue)
      groups = widen_epilogues(graph, std::move(groups), family_.takes_wide_epilogue);
    if (family_.plan.merges_siblings) groups = gather_siblings(graph, std::move(groups));
    if (family_.plan.saves_memory) groups = order_for_memory(graph, std::move(groups));
    std::vector<Layout> layouts = choose_layouts(graph, groups, family_.layouts);
    const int first_buffer = static_cast<int>(buffers_.size());
    Assignment assignment =
        assign_buffers(graph, std::move(groups), std::move(layouts), inputs, outputs, buffers_);
    if (family_.plan.images)
      move_to_images(graph, assignment, buffers_, first_buffer, variant_.target.gpu);
    const auto& [placements, tasks] = assignment;
    const Pipelines pipelines =
        is_in_loop ? Pipelines{} : launcher_.find_pipelines(graph, assignment, most_whole_bytes_);
    for (int i = 0; i < std::ssize(tasks); ++i) {
      if (pipelines.streamed.contains(tasks[i].destination.buffer)) continue;
      if (const auto found = pipelines.by_last_task.find(i);
          found != pipelines.by_last_task.end()) {
        launcher_.add(found->second);
      } else if (tasks[i].kind == Task::Kind::loop) {
        add_loop(graph, placements, tasks[i], predicate);
      } else {
        i += launcher_.add_first(graph, placements, std::span(tasks).subspan(i), predicate) - 1;
      }
    }
  }

  void add_loop(const Graph& graph, const std::vector<Placement>& placements, const Task& task,
                Predicate predicate) {
    const Node& node = graph[task.group.root];
    const auto& loop = *node.as<node::Loop>();
    std::vector<Placement> inputs = task.carried;
    for (size_t i = inputs.size(); i < node.operands.size(); ++i) {
      inputs.push_back(placements[node.operands[i].number]);
    }
    // Trips past a variable count do nothing, but a flag spares even their launches.
    constexpr int64_t few_idle_trips = 64;
    const bool ends_early = family_.plan.ends_loops_early && !loop.conditional &&
                            loop.trips.high() - loop.trips.low() > few_idle_trips;
    const Placement flag =
        ends_early ? allocate(Layout::dense(DType::boolean, {}), buffers_) : Placement{};
    if (ends_early) set_flag(flag, loop.trips, node.source, predicate);
    const size_t start = launcher_.steps().size();
    launcher_.steps().push_back({Repeat{loop.trips.high()}});
    // Even if it always holds, so that generators can tell that they are within a loop.
    predicate.guards.push_back(loop.trips - 1 - counter(loop.depth, loop.trips));
    if (loop.conditional) {
      // The body changes its condition as it goes, so its kernels test a copy made at the start.
      const Graph& body = *loop.body;
      const NodeId condition = body.inputs[0].node;
      std::vector<Placement> known(body.size());
      known[condition.number] = inputs[0];
      const Placement copy =
          allocate(Layout::dense(DType::boolean, body[condition].shape), buffers_);
      launcher_.add(body, known, {Task::Kind::kernel, Group::copy_of(body, condition), copy},
                    predicate);
      predicate.flags.push_back(copy.buffer);
      if (inputs[0].layout.byte_size() == 1) launcher_.steps()[start].buffers = {inputs[0].buffer};
    }
    if (ends_early) {
      launcher_.steps()[start].buffers = {flag.buffer};
      set_flag(flag, predicate.guards.back(), node.source, predicate);
    }
    add_region(*loop.body, inputs, task.carried, predicate, true);
    std::vector<DraftStep>& steps = launcher_.steps();
    const int length = static_cast<int>(steps.size() - start) - 1;
    std::get<Repeat>(steps[start].step).length = length;
    if (length == 0) steps.pop_back();
  }

  void set_flag(const Placement& flag, const Index& trips_left, const std::string& source,
                const Predicate& predicate) {
    Graph graph;
    graph.source = source;
    const NodeId any = graph.iota(DType::boolean, {}, clamp(trips_left, 0, 1));
    launcher_.add(graph, {flag}, {Task::Kind::kernel, {.root = any, .members = {any}}, flag},
                  predicate);
  }

  Variant& variant_;
  const Family& family_;
  const PassOptions& options_;
  int64_t most_whole_bytes_;
  std::vector<Buffer> buffers_;
  Launcher launcher_{variant_, family_.plan, options_, buffers_};
};

int64_t working_bytes(const Variant& variant) {
  int64_t most = 0;
  for (const Plan& plan : variant.plans)
    most = std::max(most, plan.arena_bytes + plan.scratch_bytes);
  return most;
}

/// A row pipeline costs a microcontroller code and instructions, and its saving depends on what
/// else overlaps. So a few sizes of tensor are tried, and one is taken if it clearly saves RAM.
int64_t choose_most_whole_bytes(const std::function<int64_t(int64_t)>& memory_with) {
  constexpr int64_t least_saving = 2048;
  int64_t chosen = std::numeric_limits<int64_t>::max();
  int64_t best = memory_with(chosen);
  for (const int64_t size : {best * 2 / 3, best / 3}) {
    if (best <= least_saving) break;
    const int64_t memory = memory_with(size);
    if (best - memory < std::max(least_saving, best / 8)) continue;
    best = memory;
    chosen = size;
  }
  return chosen;
}

Variant lower_variant(std::vector<Entry> entries, Program& program, const Target& target,
                      const PassOptions& options) {
  const Family family = family_of(target, TiedEmbeddings(entries), options);
  for (auto& [name, graph] : entries)
    graph = run(family.passes, std::move(graph), name + "." + target.name, options);
  const auto plan = [&](const PassOptions& how, int64_t most_whole_bytes) {
    Variant variant{target};
    Lowering lowering(variant, family, how, most_whole_bytes);
    for (const Entry& entry : entries) lowering.add_entry(entry, program);
    return variant;
  };
  if (!family.plan.saves_memory || options.all_row_pipelines) return plan(options, 0);
  PassOptions trial = options;
  trial.dump = nullptr;
  return plan(options, choose_most_whole_bytes(
                           [&](int64_t size) { return working_bytes(plan(trial, size)); }));
}

}  // namespace

Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options) {
  const auto run_on_entries = [&](const Passes& passes) {
    for (auto& [name, graph] : model.entries) graph = run(passes, std::move(graph), name, options);
  };
  run_on_entries(first_passes(options));
  for (const Entry& entry : model.entries) refuse_failing_checks(entry.graph, model.symbols);
  Program program = describe_interface(model);
  if (options.devices > 1) {
    shard(model, program, options.devices, options.shard_axes);
    run_on_entries({{"shard", simplify}});
  }
  run_on_entries(shared_passes(program));
  for (const Target& target : targets)
    program.variants.push_back(lower_variant(model.entries, program, target, options));
  return program;
}

}  // namespace ingot
