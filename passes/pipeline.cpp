#include "passes/pipeline.h"

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "passes/fuse/attention.h"
#include "passes/fuse/depthwise.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/norms.h"
#include "passes/graph/checks.h"
#include "passes/graph/operand_scales.h"
#include "passes/graph/precision.h"
#include "passes/graph/reciprocals.h"
#include "passes/graph/result_scales.h"
#include "passes/graph/shard.h"
#include "passes/graph/simplify.h"
#include "passes/graph/status.h"
#include "passes/graph/weights.h"
#include "passes/legalize/clamp_windows.h"
#include "passes/legalize/isolate.h"
#include "passes/legalize/levels.h"
#include "passes/legalize/requantize.h"
#include "passes/legalize/tabulate.h"
#include "passes/memory/assign.h"
#include "passes/memory/images.h"
#include "passes/memory/interface.h"
#include "passes/memory/layouts.h"
#include "passes/memory/order.h"
#include "passes/plan/finish.h"
#include "passes/plan/launcher.h"

namespace ingot {
namespace {

void dump(const PassOptions& options, const std::string& name, const Graph& graph) {
  verify(graph);
  if (options.dump) options.dump(name, to_string(graph));
}

/// Lowers the entry points of one variant. They share its kernels.
class Lowering {
 public:
  /// On a microcontroller, tensors of more than `most_whole_bytes` go through row pipelines.
  Lowering(Variant& variant, const PassOptions& options, int64_t most_whole_bytes)
      : variant_(variant), options_(options), most_whole_bytes_(most_whole_bytes) {}

  void add_entry(const Entry& entry, Program& program) {
    const Target& target = variant_.target;
    const std::string name = entry.name + "." + target.name;
    Graph graph = unpack_weights(entry.graph, target);
    graph = lighten_requantization(tabulate_bytes(graph, target), target);
    if (target.gpu.mobile) graph = order_by_level(clamp_windows(graph));
    graph = isolate_windows(isolate_outputs(graph), target);
    if (!options_.generic_only)
      graph = recognise_attention(fuse_norms(fuse_depthwise(graph, target), target), target);
    dump(options_, name + ".isolated", graph);

    // The first buffer of every plan holds the run-time lengths.
    buffers_ = {{{Space::dims, 0, 0, 4 * std::ssize(program.symbols)}}};
    launcher_.begin_entry(graph);
    const PortPlacements ports = place_ports(graph, program.states, buffers_);
    add_region(graph, ports.inputs, ports.outputs, {}, false);
    variant_.plans.push_back(finish_plan(launcher_.steps(), buffers_, variant_, program.state_bytes,
                                         options_.io_in_arena));
    verify(variant_.plans.back(), variant_);
    if (options_.dump) options_.dump(name + ".plan", to_string(variant_.plans.back(), variant_));
  }

 private:
  void add_region(const Graph& graph, const std::vector<Placement>& inputs,
                  const std::vector<Placement>& outputs, const Predicate& predicate,
                  bool is_in_loop) {
    std::vector<Group> groups = fuse(graph);
    if (variant_.target.cpu.microcontroller) groups = order_for_memory(graph, std::move(groups));
    std::vector<Layout> layouts = choose_layouts(graph, groups, variant_.target);
    const int first_buffer = static_cast<int>(buffers_.size());
    Assignment assignment =
        assign_buffers(graph, std::move(groups), std::move(layouts), inputs, outputs, buffers_);
    if (variant_.target.gpu.image_side > 0 && !options_.generic_only)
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
        launcher_.add(graph, placements, tasks[i], predicate);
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
    const size_t start = launcher_.steps().size();
    launcher_.steps().push_back({Repeat{loop.trips.high()}});
    add_guard(predicate.guards, loop.trips - 1 - counter(loop.depth, loop.trips));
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
    add_region(*loop.body, inputs, task.carried, predicate, true);
    std::vector<DraftStep>& steps = launcher_.steps();
    const int length = static_cast<int>(steps.size() - start) - 1;
    std::get<Repeat>(steps[start].step).length = length;
    if (length == 0) steps.pop_back();
  }

  Variant& variant_;
  const PassOptions& options_;
  int64_t most_whole_bytes_;
  std::vector<Buffer> buffers_;
  Launcher launcher_{variant_, options_, buffers_};
};

Variant lower_variant(const Model& model, Program& program, const Target& target,
                      const PassOptions& options, int64_t most_whole_bytes) {
  Variant variant{target};
  Lowering lowering(variant, options, most_whole_bytes);
  for (const Entry& entry : model.entries) lowering.add_entry(entry, program);
  return variant;
}

/// On a microcontroller a row pipeline costs code and instructions, and its saving depends on what
/// else overlaps. So a few sizes of tensor are tried, and one is taken if it clearly saves RAM.
int64_t choose_most_whole_bytes(const Model& model, Program& program, const Target& target,
                                PassOptions options) {
  int64_t chosen = std::numeric_limits<int64_t>::max();
  if (!target.cpu.microcontroller || options.configuration_rank % 2 == 1) return 0;
  options.dump = nullptr;
  const auto memory_with = [&](int64_t most_whole_bytes) {
    int64_t most = 0;
    for (const Plan& plan : lower_variant(model, program, target, options, most_whole_bytes).plans)
      most = std::max(most, plan.arena_bytes + plan.scratch_bytes);
    return most;
  };
  constexpr int64_t least_saving = 2048;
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

}  // namespace

Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options) {
  for (auto& [name, graph] : model.entries) {
    dump(options, name + ".imported", graph);
    graph = simplify(pack_weights(graph));
    dump(options, name + ".simplified", graph);
    refuse_failing_checks(graph, model.symbols);
    graph = multiply_by_reciprocals(settle_precision(graph, options.precision));
    graph = simplify(hoist_operand_scales(fold_result_scales(graph)));
    dump(options, name + ".precision", graph);
  }
  Program program = describe_interface(model);
  if (options.devices > 1) {
    shard(model, program, options.devices, options.shard_axes);
    for (auto& [name, graph] : model.entries) {
      graph = simplify(graph);
      dump(options, name + ".sharded", graph);
    }
  }
  for (auto& [name, graph] : model.entries) {
    graph = compute_status(graph, program.failures);
    dump(options, name + ".status", graph);
  }
  for (const Target& target : targets) {
    const int64_t most_whole_bytes = choose_most_whole_bytes(model, program, target, options);
    program.variants.push_back(lower_variant(model, program, target, options, most_whole_bytes));
  }
  return program;
}

}  // namespace ingot
