#include "aot/compile/quantize.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "aot/bundle/notes.h"
#include "aot/compile/calibration_table.h"
#include "ir/error.h"
#include "passes/graph/contraction.h"
#include "passes/graph/magnitudes.h"
#include "passes/graph/rewrite.h"
#include "passes/quantize/matrices.h"
#include "passes/quantize/ports.h"
#include "passes/quantize/stored_results.h"

namespace ingot {
namespace {

/// Other inputs than the samples may go this much higher.
constexpr double f16_headroom = 4;

/// The source nodes of products, and of everything else.
void add_sources(const Graph& graph, std::set<std::string>& products,
                 std::set<std::string>& others) {
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (const auto* loop = node.as<node::Loop>()) add_sources(*loop->body, products, others);
    (node.is<node::Contract>() ? products : others).insert(node.source);
  }
}

std::string some_of(const std::set<std::string>& names) {
  constexpr size_t most = 4;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (shown.size() < most) shown.push_back("'" + printable(name) + "'");
  }
  const size_t more = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

class Quantizer {
 public:
  Quantizer(Model& model, const QuantizeOptions& options, CompileOptions& compiling)
      : model_(model), options_(options), compiling_(compiling) {}

  Quantized run(uint64_t hash) && {
    if (options_.weight_bits || asks_for_int8()) {
      for (Entry& entry : model_.entries) entry.graph = without_dead_nodes(entry.graph);
    }
    resolve_exceptions();
    if (!options_.calibration.empty()) {
      const CalibrationTable table = read_calibration_table(options_.calibration);
      if (table.model_hash != hash) {
        fail(
            "{}: the table is for another model, or for other --entry options\n"
            "  run `ingot calibrate` again",
            options_.calibration);
      }
      if (asks_for_int8()) apply_ranges(table);
      apply_peaks(table);
      port_ranges_ = table.ports;
      note_loops();
    }
    const bool scales_at_run_time = asks_for_int8() && options_.calibration.empty();
    if (options_.weight_bits || scales_at_run_time) round_matrices();
    if (scales_at_run_time) scale_convolutions();
    if (options_.weight_bits || asks_for_int8()) note_float_layers();
    const bool wants_floats = options_.weight_bits || (asks_for_int8() && !scales_at_run_time);
    if (wants_floats && !result_.has_changed && noted_.empty() && options_.exceptions.empty())
      note("nothing was quantized: the model has no such weights in f32, f16 or bf16");
    if (options_.integer_io) make_integer_ports();
    return std::move(result_);
  }

 private:
  bool asks_for_int8() const {
    const auto is_int8 = [](const auto& exception) { return exception.second == Precision::int8; };
    return compiling_.precision == Precision::int8 ||
           std::ranges::any_of(options_.exceptions, is_int8);
  }

  bool has_tensor_cores() const {
    return std::ranges::any_of(compiling_.targets, [](const Target& target) {
      return target.gpu.mma != GpuTraits::Support::none;
    });
  }

  std::optional<Precision> exception_for(const std::string& source) const {
    const auto found = compiling_.node_precisions.find(source);
    return found == compiling_.node_precisions.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_int8(const std::string& source) const {
    const std::optional<Precision> own = exception_for(source);
    return (own ? own : compiling_.precision) == Precision::int8;
  }

  bool is_exempt(const std::string& source) const {
    return exception_for(source).value_or(Precision::int8) != Precision::int8 ||
           sensitive_.contains(source);
  }

  void note(const std::string& line) {
    if (noted_.insert(line).second) result_.notes += "note: " + line + "\n";
  }

  void resolve_exceptions() {
    std::set<std::string> products;
    std::set<std::string> all;
    if (options_.exceptions.empty()) return;
    for (const Entry& entry : model_.entries) add_sources(entry.graph, products, all);
    all.insert(products.begin(), products.end());
    for (const auto& [pattern, precision] : options_.exceptions) {
      bool is_used = false;
      for (const std::string& name : all) {
        if (!matches(pattern, name)) continue;
        compiling_.node_precisions[name] = precision;
        is_used = true;
      }
      if (is_used) continue;
      fail("--precision: no node's name matches '{}'\n  the products and convolutions are: {}",
           printable(pattern), products.empty() ? "none" : some_of(products));
    }
  }

  /// `choose` says whether a layer is to multiply bytes, and may give it its ranges.
  void make_integer_layers(const std::function<bool(const Graph&, IntegerLayer&)>& choose,
                           bool rounds_results = false) {
    // Only x86 has a dot product that wants its activations unsigned.
    const auto is_x86 = [](const Target& target) {
      return target.cpu.triple.starts_with("x86_64");
    };
    const DType bytes = std::ranges::any_of(compiling_.targets, is_x86) ? DType::u8 : DType::i8;
    for (auto& [name, graph] : model_.entries) {
      std::vector<IntegerLayer> layers;
      std::vector<Layer> found = find_layers(graph);
      if (rounds_results)
        std::ranges::move(find_stored_results(graph, found), std::back_inserter(found));
      for (Layer& layer : found) {
        IntegerLayer how{std::move(layer)};
        if (is_int8(graph[how.layer.node].source) && choose(graph, how))
          layers.push_back(std::move(how));
      }
      if (layers.empty()) continue;
      for (const IntegerLayer& how : layers) {
        if (!how.layer.only_stores()) integer_.insert(graph[how.layer.node].source);
      }
      graph = quantize_layers(graph, layers, {bytes});
      result_.has_changed = true;
    }
  }

  void apply_ranges(const CalibrationTable& table) {
    std::map<std::string, const InputRanges*> ranges;
    std::map<std::string, const InputRanges*> results;
    for (const auto& [layers, own, result_of] : table.activations) {
      if (result_of) results[*result_of] = &own;
      for (const std::string& name : layers) ranges[name] = &own;
    }
    std::map<const InputRanges*, InputRanges> levelled;
    const auto choose = [&](const Graph& graph, IntegerLayer& how) {
      const std::string name = name_in_table(how.layer.name);
      const std::string& source = graph[how.layer.node].source;
      if (how.layer.only_stores()) {
        how.ranges = results[name];
        return how.ranges && std::ssize(how.ranges->steps) == how.layer.channels;
      }
      if (const auto loss = table.float_layers.find(name);
          loss != table.float_layers.end() && !exception_for(source)) {
        note(fmt::format("'{}' stays in float: int8 there moves the outputs by {:.2g}",
                         printable(name), loss->second));
        sensitive_.insert(source);
        return false;
      }
      if (!ranges.contains(name)) return false;
      how.ranges = ranges[name];
      // The caller's integers have one scale, which must cover every channel.
      if (options_.integer_io && is_callers_input(graph, how.layer.input) &&
          !how.ranges->steps.empty()) {
        InputRanges& level = levelled[how.ranges] = *how.ranges;
        level.steps.assign(level.steps.size(), std::ranges::max(level.steps));
        how.ranges = &level;
      }
      if (std::ssize(how.ranges->steps) == how.layer.channels) return true;
      fail(
          "{}: the table has {} steps for '{}', whose input has {} channels\n"
          "  run `ingot calibrate` again, with these --shape and --dim options",
          options_.calibration, how.ranges->steps.size(), printable(name), how.layer.channels);
    };
    // A microcontroller has no room for floats, and tensor cores would wait for them.
    const auto is_small = [](const Target& target) { return target.cpu.microcontroller; };
    make_integer_layers(choose,
                        has_tensor_cores() || std::ranges::any_of(compiling_.targets, is_small));
  }

  /// With int8 too, since a GPU takes f16 for the products that are left.
  void apply_peaks(const CalibrationTable& table) {
    std::set<std::string> products;
    std::set<std::string> others;
    for (const Entry& entry : model_.entries) add_sources(entry.graph, products, others);
    for (const std::string& source : products) {
      const auto peak = table.peaks.find(name_in_table(source));
      if (peak == table.peaks.end() || integer_.contains(source)) continue;
      if (peak->second * f16_headroom <= largest_f16) {
        // A layer that the table keeps in float would otherwise be scaled, or left in f32.
        if (sensitive_.contains(source) && has_tensor_cores())
          compiling_.node_precisions.emplace(source, Precision::f16);
        continue;
      }
      if (!compiling_.node_precisions.emplace(source, Precision::exact).second) continue;
      note(fmt::format("'{}' stays in f32: its operands reach {:.4g}, and f16 ends at {}",
                       printable(source), peak->second, largest_f16));
      sensitive_.insert(source);
    }
  }

  void round_matrices() {
    MatrixQuantizer quantizer(options_.weight_bits.value_or(8), [&](const std::string& source) {
      return options_.weight_bits ? is_exempt(source) : !is_int8(source);
    });
    for (Entry& entry : model_.entries) entry.graph = quantizer(entry.graph);
    result_.has_changed = result_.has_changed || quantizer.has_rounded();
  }

  /// Finding a scale takes a pass over the input, which only a long sum for many columns repays.
  void scale_convolutions() {
    make_integer_layers([](const Graph& graph, const IntegerLayer& how) {
      constexpr int64_t least_depth = 32;
      const Contraction product(graph, graph[how.layer.node]);
      return how.layer.depth >= least_depth && product.k.size() > 1 && !product.is_depthwise();
    });
  }

  void make_integer_ports() {
    std::map<std::string, std::optional<PortEncoding>> all;
    for (auto& [entry, graph] : model_.entries) {
      std::map<std::string, Range> ranges;
      for (const auto* side : {&graph.inputs, &graph.outputs}) {
        for (const Port& port : *side) {
          const auto found = port_ranges_.find(name_in_table(port.name));
          if (found != port_ranges_.end()) ranges[port.name] = found->second;
        }
      }
      IntegerPorts ports = use_integer_ports(without_dead_nodes(graph), ranges);
      graph = std::move(ports.graph);
      for (const auto& [name, encoding] : ports.encodings) {
        if (all.try_emplace(name, encoding).first->second != encoding)
          fail("--integer-io: the entry points quantize '{}' differently", printable(name));
      }
    }
    const auto stays = [](const auto& port) { return !port.second; };
    if (!all.empty() && std::ranges::all_of(all, stays)) {
      fail(
          "--integer-io: the model quantizes none of its f32 inputs and outputs with one scale\n"
          "  run `ingot calibrate`, and add --precision int8 --calibration TABLE");
    }
    for (const auto& [name, encoding] : all) {
      if (!encoding) {
        note(fmt::format("'{}' stays in f32: it has neither one scale nor a calibrated range",
                         printable(name)));
        continue;
      }
      result_.ports[name] = *encoding;
      // Without ranges, a port is rounded only where the model itself did that.
      result_.has_changed = result_.has_changed || !port_ranges_.empty();
      const auto& [dtype, scale, zero_point] = *encoding;
      model_.metadata[name + ".scale"] = fmt::format("{}", scale);
      model_.metadata[name + ".zero_point"] = fmt::format("{}", zero_point);
      note(fmt::format("'{}' is {}, with scale {} and zero point {}", printable(name),
                       to_string(dtype), scale, zero_point));
    }
  }

  void note_loops() {
    std::set<std::string> products;
    std::set<std::string> others;
    for (const auto& [name, graph] : model_.entries) {
      for (const NodeId id : graph.ids()) {
        if (const auto* loop = graph[id].as<node::Loop>())
          add_sources(*loop->body, products, others);
      }
    }
    std::erase_if(products, [&](const std::string& source) { return is_exempt(source); });
    if (!products.empty())
      note(fmt::format("the table does not cover the products in loops: {}", some_of(products)));
  }

  /// Those that the user has not exempted, and that no other note names.
  void note_float_layers() {
    std::set<std::string> left;
    for (const auto& [name, graph] : model_.entries) {
      for (const Layer& layer : find_layers(graph)) {
        const std::string& source = graph[layer.node].source;
        if (!is_exempt(source) && (options_.weight_bits || is_int8(source))) left.insert(source);
      }
    }
    if (left.empty()) return;
    const char* reason = !options_.calibration.empty() && asks_for_int8()
                             ? "the table has no samples for"
                             : "only --precision int8 with --calibration quantizes";
    note(fmt::format("{} {}, which stay{} in float", reason, some_of(left),
                     left.size() == 1 ? "s" : ""));
  }

  Model& model_;
  const QuantizeOptions& options_;
  CompileOptions& compiling_;
  std::set<std::string> integer_;    // source nodes that multiply bytes
  std::set<std::string> sensitive_;  // and those that the table keeps in float
  std::set<std::string> noted_;
  std::map<std::string, Range> port_ranges_;
  Quantized result_;
};

}  // namespace

Quantized quantize(Model& model, uint64_t hash, const QuantizeOptions& options,
                   CompileOptions& compiling) {
  return Quantizer(model, options, compiling).run(hash);
}

}  // namespace ingot
