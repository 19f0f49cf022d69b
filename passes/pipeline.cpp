#include "passes/pipeline.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"
#include "passes/graph/fuse.h"
#include "passes/graph/isolate.h"
#include "passes/graph/operand_scales.h"
#include "passes/graph/precision.h"
#include "passes/graph/simplify.h"
#include "passes/plan/assign.h"
#include "passes/plan/finish.h"
#include "passes/plan/interface.h"
#include "passes/plan/layouts.h"
#include "passes/schedule/choose.h"

namespace ingot {
namespace {

void dump(const PassOptions& options, const std::string& name, const Graph& graph) {
  verify(graph);
  if (options.dump) options.dump(name, to_string(graph));
}

/// Lowers the entry points of one variant. They share its kernels.
class Lowering {
 public:
  Lowering(Variant& variant, const PassOptions& options) : variant_(variant), options_(options) {}

  void add_entry(const Entry& entry, Program& program) {
    const Target& target = variant_.target;
    const std::string name = entry.name + "." + target.name;
    const Graph graph = isolate_windows(isolate_outputs(entry.graph), target);
    dump(options_, name + ".isolated", graph);

    // The first buffer of every plan holds the run-time lengths.
    buffers_ = {{{Space::dims, 0, 0, 4 * std::ssize(program.symbols)}}};
    steps_.clear();
    const PortPlacements ports = place_ports(graph, program.states, buffers_);
    add_region(graph, ports.inputs, ports.outputs, {});
    variant_.plans.push_back(finish_plan(steps_, buffers_, variant_, program.state_bytes));
    verify(variant_.plans.back(), variant_);
    if (options_.dump) options_.dump(name + ".plan", to_string(variant_.plans.back(), variant_));
  }

 private:
  void add_region(const Graph& graph, const std::vector<Placement>& inputs,
                  const std::vector<Placement>& outputs, const Predicate& predicate) {
    std::vector<Group> groups = fuse(graph);
    std::vector<Layout> layouts = choose_layouts(graph, groups, variant_.target);
    const auto [placements, tasks] =
        assign_buffers(graph, std::move(groups), std::move(layouts), inputs, outputs, buffers_);
    for (const Task& task : tasks) {
      if (task.kind == Task::Kind::loop) {
        add_loop(graph, placements, task, predicate);
      } else {
        add_launch(graph, placements, task, predicate);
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
    add_region(*loop.body, inputs, task.carried, predicate);
    const int length = static_cast<int>(steps_.size() - start) - 1;
    std::get<Repeat>(steps_[start].step).length = length;
    if (length == 0) steps_.pop_back();
  }

  void add_launch(const Graph& graph, const std::vector<Placement>& placements, const Task& task,
                  const Predicate& predicate) {
    const Problem problem{variant_.target,  graph,    placements, task.group,
                          task.destination, predicate};
    const Candidate chosen = task.kind == Task::Kind::halo ? halo_candidate()
                             : options_.generic_only
                                 ? generic_candidate(problem)
                                 : choose(problem, options_.configuration_rank, options_.winograd);
    KernelWriter writer(problem, buffers_);
    chosen.write(writer);
    Launch launch = task.kind == Task::Kind::halo ? Launch{.sources = {problem.root().source}}
                                                  : describe_work(problem);
    launch.kernel = add_kernel(writer.b.finish(), chosen.name);
    steps_.push_back({std::move(launch), writer.arguments(), task.fills});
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
  std::map<std::string, int> kernel_numbers_;  // by text
  std::vector<Buffer> buffers_;
  std::vector<DraftStep> steps_;
};

}  // namespace

Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options) {
  for (auto& [name, graph] : model.entries) {
    dump(options, name + ".imported", graph);
    graph = simplify(graph);
    dump(options, name + ".simplified", graph);
    graph = simplify(hoist_operand_scales(settle_precision(graph, options.precision)));
    dump(options, name + ".precision", graph);
  }
  Program program = describe_interface(model);
  for (const Target& target : targets) {
    Variant variant{target};
    Lowering lowering(variant, options);
    for (const Entry& entry : model.entries) lowering.add_entry(entry, program);
    program.variants.push_back(std::move(variant));
  }
  return program;
}

}  // namespace ingot
