#include "passes/families.h"

#include "passes/legalize/byte_products.h"
#include "passes/legalize/clamp_windows.h"
#include "passes/legalize/fixed_point.h"
#include "passes/legalize/fold_rescales.h"
#include "passes/legalize/group_heads.h"
#include "passes/legalize/isolate.h"
#include "passes/legalize/levels.h"
#include "passes/legalize/merge_gathers.h"
#include "passes/legalize/requantize.h"
#include "passes/legalize/scaled_f16.h"
#include "passes/legalize/signed_bytes.h"
#include "passes/legalize/split.h"
#include "passes/legalize/split_norms.h"
#include "passes/legalize/stage_operands.h"
#include "passes/legalize/tabulate.h"
#include "passes/schedule/cpu/attention.h"
#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/embeddings.h"
#include "passes/schedule/gpu/gemv.h"
#include "passes/schedule/gpu/normalised_row.h"
#include "passes/schedule/mobile/attention.h"

namespace ingot {
namespace {

constexpr LayoutRules microcontroller_layouts{.halos = true, .least_transposed_depth = 8};
constexpr LayoutRules gpu_layouts{
    .stores_f16_operands = true, .stores_bf16_operands = true, .weights_by_column = true};

bool accepts_nothing(const Graph&, const Node&) { return false; }

/// A pass with its other arguments given.
template <class Function, class... Arguments>
auto with(Function pass, const Arguments&... arguments) {
  return [=](const Graph& graph) { return pass(graph, arguments...); };
}

/// For a pass that may move a quantized value by a step, which `--precision f32` forbids.
Pass if_inexact(Pass pass, const PassOptions& options) {
  if (options.precision == Precision::exact) pass.run = std::identity();
  return pass;
}

Pass expand(const Accepts& attention) { return {"expand", with(expand_unaccepted, attention)}; }

Family cpu_family(const Target& target, const TiedEmbeddings& tied, const Accepts& attention) {
  return {
      .passes = {expand(attention),
                 {"tie_embeddings", with(tie_embeddings, tied)},
                 {"tabulate", with(tabulate_bytes, target.cpu)},
                 {"requantize", with(simplify_requantization, target.cpu)},
                 {"isolate_outputs", isolate_outputs},
                 {"isolate_windows", isolate_windows}},
      .layouts = {.halos = true,
                  .stores_bf16_operands = target.cpu.has(MatrixOpcode::tdpbf16ps),
                  .least_transposed_depth = 8,
                  .modifiers_by_query = true},
      .plan = {.alignment = 64, .row_pipelines = true, .winograd = true, .ends_loops_early = true}};
}

Family microcontroller_family(const Target& target, const TiedEmbeddings& tied,
                              const Accepts& attention, const PassOptions& options) {
  return {.passes = {expand(attention),
                     {"tie_embeddings", with(tie_embeddings, tied)},
                     {"signed_bytes", use_signed_bytes},
                     if_inexact({"fixed_point", use_fixed_point}, options),
                     {"tabulate", with(tabulate_bytes, target.cpu)},
                     {"isolate_outputs", isolate_outputs},
                     {"isolate_windows", isolate_windows}},
          .layouts = microcontroller_layouts,
          .plan = {.alignment = 64, .row_pipelines = true, .saves_memory = true}};
}

Family gpu_family(const Target& target, const TiedEmbeddings& tied, const Accepts& attention,
                  const PassOptions& options) {
  return {.passes = {{"scaled_f16", take_scaled_f16},
                     {"group_heads", group_heads},
                     expand(attention),
                     if_inexact({"fold_rescales", fold_rescales}, options),
                     {"tabulate", with(tabulate_bytes, target.cpu)},
                     if_inexact({"byte_products", with(widen_byte_products, target.gpu)}, options),
                     {"stage_operands", with(stage_operands, target.gpu)},
                     {"merge_gathers", merge_gathers},
                     {"split_norms", split_long_norms},
                     {"split", split_long_rows},
                     {"tie_embeddings", with(gpu::gather_from_packed_weights, tied, target.gpu)},
                     {"isolate_outputs", isolate_outputs}},
          .computes_norm = std::bind_front(gpu::accepts_normalised_row, target.gpu),
          .takes_wide_epilogue = std::bind_front(gpu::takes_wide_epilogue, target),
          .layouts = gpu_layouts,
          .plan = {.alignment = 256,
                   .images = target.gpu.image_side > 0,
                   .merges_siblings = target.backend == Backend::cuda}};
}

Family mobile_gpu_family(const Target& target, const Accepts& attention) {
  return {.passes = {{"scaled_f16", take_scaled_f16},
                     expand(attention),
                     {"split", split_long_rows},
                     {"clamp_windows", clamp_windows},
                     {"levels", order_by_level},
                     {"isolate_outputs", isolate_outputs}},
          .layouts = gpu_layouts,
          .plan = {.alignment = 256, .images = target.gpu.image_side > 0, .merges_launches = true}};
}

Family for_all_generators(const Target& target, const TiedEmbeddings& tied,
                          const PassOptions& options) {
  const auto if_fused = [&](const Accepts& accepts) {
    return options.generic_only ? accepts_nothing : accepts;
  };
  if (target.gpu.mobile) return mobile_gpu_family(target, if_fused(mobile::accepts_attention));
  if (target.is_gpu())
    return gpu_family(target, tied, if_fused(std::bind_front(gpu::accepts_attention, target.gpu)),
                      options);
  const Accepts attention = if_fused(std::bind_front(cpu::accepts_attention, target.cpu));
  if (target.cpu.microcontroller) return microcontroller_family(target, tied, attention, options);
  return cpu_family(target, tied, attention);
}

}  // namespace

Family family_of(const Target& target, const TiedEmbeddings& tied, const PassOptions& options) {
  Family family = for_all_generators(target, tied, options);
  if (options.generic_only) {
    family.computes_norm = nullptr;
    family.takes_wide_epilogue = nullptr;
    family.plan.row_pipelines = family.plan.images = family.plan.merges_siblings = false;
  }
  family.plan.records_times = options.times_launches && target.gpu.dependent_launch;
  if (options.times_launches && !family.plan.records_times)
    family.plan.merges_launches = family.plan.merges_siblings = false;
  return family;
}

}  // namespace ingot
