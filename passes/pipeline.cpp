#include "passes/pipeline.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "ir/error.h"
#include "passes/graph/clamp_windows.h"
#include "passes/graph/fuse.h"
#include "passes/graph/isolate.h"
#include "passes/graph/levels.h"
#include "passes/graph/operand_scales.h"
#include "passes/graph/precision.h"
#include "passes/graph/reciprocals.h"
#include "passes/graph/requantize.h"
#include "passes/graph/result_scales.h"
#include "passes/graph/shard.h"
#include "passes/graph/simplify.h"
#include "passes/graph/tabulate.h"
#include "passes/graph/weights.h"
#include "passes/plan/assign.h"
#include "passes/plan/chains.h"
#include "passes/plan/finish.h"
#include "passes/plan/images.h"
#include "passes/plan/interface.h"
#include "passes/plan/layouts.h"
#include "passes/plan/merge.h"
#include "passes/plan/order.h"
#include "passes/schedule/choose.h"
#include "passes/schedule/cpu/row_pipeline.h"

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
    dump(options_, name + ".isolated", graph);

    // The first buffer of every plan holds the run-time lengths.
    buffers_ = {{{Space::dims, 0, 0, 4 * std::ssize(program.symbols)}}};
    steps_.clear();
    const PortPlacements ports = place_ports(graph, program.states, buffers_);
    add_region(graph, ports.inputs, ports.outputs, {}, false);
    variant_.plans.push_back(
        finish_plan(steps_, buffers_, variant_, program.state_bytes, options_.io_in_arena));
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
    const Pipelines pipelines = is_in_loop ? Pipelines{} : find_pipelines(graph, assignment);
    for (int i = 0; i < std::ssize(tasks); ++i) {
      if (pipelines.streamed.contains(tasks[i].destination.buffer)) continue;
      if (const auto found = pipelines.by_last_task.find(i);
          found != pipelines.by_last_task.end()) {
        add_pipeline(found->second);
      } else if (tasks[i].kind == Task::Kind::loop) {
        add_loop(graph, placements, tasks[i], predicate);
      } else {
        add_launch(graph, placements, tasks[i], predicate);
      }
    }
    launch_waiting();
  }

  struct Pipeline {
    std::vector<Problem> problems;
    cpu::RowPipeline stages;
  };
  struct Pipelines {
    std::map<int, Pipeline> by_last_task;
    std::set<int> streamed;  // buffers that are no longer needed
  };

  Pipelines find_pipelines(const Graph& graph, const Assignment& assignment) const {
    const Target& target = variant_.target;
    if (target.is_gpu() || options_.generic_only) return {};
    std::vector<int> feeders = find_feeders(assignment, buffers_);
    for (int& feeder : feeders) {
      if (feeder >= 0 && target.cpu.microcontroller &&
          assignment.tasks[feeder].destination.layout.byte_size() <= most_whole_bytes_)
        feeder = -1;
    }
    Pipelines found;
    for (int last = static_cast<int>(feeders.size()); last-- > 0;) {
      if (found.streamed.contains(assignment.tasks[last].destination.buffer)) continue;
      std::vector<int> chain;
      for (int i = last; i >= 0 && chain.size() < cpu::most_stages; i = feeders[i])
        chain.insert(chain.begin(), i);
      const auto problems_of = [&](size_t count) {
        std::vector<Problem> problems;
        for (const int i : std::span(chain).last(count)) {
          const Task& task = assignment.tasks[i];
          problems.push_back(
              {target, graph, assignment.placements, task.group, task.destination, always_});
        }
        return problems;
      };
      cpu::RowPipeline stages = cpu::plan_row_pipeline(
          problems_of(chain.size()), [this](const Problem& problem) { return choose_for(problem); },
          target.cpu.microcontroller || options_.configuration_rank % 2 == 1);
      if (stages.empty()) continue;
      for (const cpu::Stage& stage : stages) {
        if (stage.slice->input) found.streamed.insert(stage.slice->input->placement.buffer);
      }
      found.by_last_task.emplace(last, Pipeline{problems_of(stages.size()), std::move(stages)});
    }
    return found;
  }

  void add_pipeline(const Pipeline& pipeline) {
    KernelWriter writer(pipeline.problems.back(), buffers_);
    cpu::write_row_pipeline(writer, pipeline.stages, buffers_);
    std::string name = "rows";
    for (const cpu::Stage& stage : pipeline.stages) name += "_" + stage.generator.name;
    Launch launch = describe_work(pipeline.problems);
    launch.kernel = add_kernel(writer.b.finish(), name);
    steps_.push_back({std::move(launch), writer.arguments(), true});
  }

  Candidate choose_for(const Problem& problem) const {
    if (options_.generic_only) return generic_candidate(problem);
    const Candidates all = rank_candidates(problem, options_.winograd);
    return all[options_.configuration_rank % all.size()];
  }

  /// A launch that a run-time condition may skip could be neither checked nor timed.
  Candidate choose_for_launch(const Problem& problem) const {
    if (!options_.choose || options_.generic_only || !problem.predicate.flags.empty())
      return choose_for(problem);
    const Candidates all = rank_candidates(problem, options_.winograd);
    Choice choice{variant_.target.name, static_cast<int>(variant_.plans.size()),
                  static_cast<int>(steps_.size()), problem.root().source, fingerprint(problem)};
    for (const Candidate& candidate : all)
      choice.candidates.emplace_back(candidate.name, candidate.cost);
    const auto named = std::ranges::find(all, options_.choose(choice), &Candidate::name);
    return named == all.end() ? all[options_.configuration_rank % all.size()] : *named;
  }

  void add_loop(const Graph& graph, const std::vector<Placement>& placements, const Task& task,
                Predicate predicate) {
    const Node& node = graph[task.group.root];
    const auto& loop = *node.as<node::Loop>();
    std::vector<Placement> inputs = task.carried;
    for (size_t i = inputs.size(); i < node.operands.size(); ++i) {
      inputs.push_back(placements[node.operands[i].number]);
    }
    launch_waiting();
    const size_t start = steps_.size();
    steps_.push_back({Repeat{loop.trips.high()}});
    add_guard(predicate.guards, loop.trips - 1 - counter(loop.depth, loop.trips));
    if (loop.conditional) {
      // The body changes its condition as it goes, so its kernels test a copy made at the start.
      const Graph& body = *loop.body;
      const NodeId condition = body.inputs[0].node;
      std::vector<Placement> known(body.size());
      known[condition.number] = inputs[0];
      const Placement copy =
          allocate(Layout::dense(DType::boolean, body[condition].shape), buffers_);
      add_launch(body, known, {Task::Kind::kernel, Group::copy_of(body, condition), copy},
                 predicate);
      predicate.flags.push_back(copy.buffer);
      if (inputs[0].layout.byte_size() == 1) steps_[start].buffers = {inputs[0].buffer};
    }
    add_region(*loop.body, inputs, task.carried, predicate, true);
    const int length = static_cast<int>(steps_.size() - start) - 1;
    std::get<Repeat>(steps_[start].step).length = length;
    if (length == 0) steps_.pop_back();
  }

  void add_launch(const Graph& graph, const std::vector<Placement>& placements, const Task& task,
                  const Predicate& predicate) {
    const Problem problem{variant_.target,  graph,    placements, task.group,
                          task.destination, predicate};
    const Candidate chosen =
        task.kind == Task::Kind::halo ? halo_candidate() : choose_for_launch(problem);
    KernelWriter writer(problem, buffers_);
    chosen.write(writer);
    Launch launch = task.kind == Task::Kind::halo ? Launch{.sources = {problem.root().source}}
                                                  : describe_work(problem);
    DraftLaunch next{
        writer.b.finish(), chosen.name, {std::move(launch), writer.arguments(), task.fills}};
    if (!can_merge(waiting_, next, variant_.target.gpu)) launch_waiting();
    waiting_.push_back(std::move(next));
    if (!variant_.target.gpu.mobile || options_.separate_launches) launch_waiting();
  }

  void launch_waiting() {
    if (waiting_.empty()) return;
    auto [kernel, name, step] = waiting_.size() == 1 ? std::move(waiting_[0]) : merge(waiting_);
    std::get<Launch>(step.step).kernel = add_kernel(std::move(kernel), name);
    steps_.push_back(std::move(step));
    waiting_.clear();
  }

  int add_kernel(Kernel kernel, const std::string& name) {
    const int next = static_cast<int>(variant_.kernels.size());
    const auto [entry, is_new] = kernel_numbers_.emplace(to_string(kernel), next);
    if (!is_new) return entry->second;
    kernel.name = fmt::format("k{}_{}", next, name);
    if (options_.dump) options_.dump(variant_.target.name + "." + kernel.name, entry->first);
    verify(kernel);
    variant_.kernels.push_back(std::move(kernel));
    return next;
  }

  Variant& variant_;
  const PassOptions& options_;
  int64_t most_whole_bytes_;
  std::map<std::string, int> kernel_numbers_;  // by text
  Predicate always_;
  std::vector<Buffer> buffers_;
  std::vector<DraftStep> steps_;
  std::vector<DraftLaunch> waiting_;  // for others that may share their launch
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
  for (const Target& target : targets) {
    const int64_t most_whole_bytes = choose_most_whole_bytes(model, program, target, options);
    program.variants.push_back(lower_variant(model, program, target, options, most_whole_bytes));
  }
  return program;
}

}  // namespace ingot
