// The kernel of a tiled product. Weights start on their way while earlier kernels still run.
#include "passes/schedule/gpu/multiplier.h"
#include "passes/schedule/gpu/results.h"

namespace ingot::gpu {
namespace {

Values sum_steps(KernelWriter& writer, SoftwarePipeline& pipeline, const Summation& summation,
                 int64_t each, const Values& zeros, const SoftwarePipeline::Step& multiply) {
  if (!summation.is_blocked()) return pipeline.run(zeros, multiply);
  const auto step = [&](const Index& number, const Values& carried,
                        const InterleavedCopies& copies) {
    CompensatedSums sums = CompensatedSums::of(carried);
    sums.partials = multiply(number, sums.partials, copies);
    return writer.b.branch(
        summation.ends_block(writer.b, number, each), [&] { return sums.carried(writer).all(); },
        [&] { return sums.all(); });
  };
  const Values last = pipeline.run(CompensatedSums{zeros, zeros}.all(), step);
  return CompensatedSums::of(last).carried(writer).totals;
}

}  // namespace

void write_product(KernelWriter& writer, const Product& product, const Tiling& tiling) {
  Builder& b = writer.b;
  Grid grid(writer, tiling.blocks(product), tiling.threads(product));
  grid.for_each_block([&](const Indices& block) {
    const Value memory = grid.allocate(tiling.shared_bytes(product));
    const Index first_step = block[3] * tiling.steps(product);
    const Ring left = tiling.rows_ring(product);
    Staging rows(writer, grid, product, product.rows, left, {block[0], block[1], first_step},
                 memory);
    Staging columns(writer, grid, product, product.columns, tiling.columns_ring(product),
                    {block[0], block[2], first_step}, b.advance(memory, left.bytes()));
    SoftwarePipeline pipeline(writer, grid, product, tiling,
                              steps_in_split(product, tiling, block[3]), rows, columns);
    const Multiplier multiplier(writer, grid, product, tiling);
    Results results(writer, grid, product, tiling, block, memory);
    const auto multiply = [&](const Index& step, const Values& sums,
                              const InterleavedCopies& copies) {
      return multiplier.multiply(sums, rows.tile(step), columns.tile(step), copies);
    };

    const auto read_ahead = [&](bool constants_only) {
      if (!tiling.ends_in_registers) return results.read_ahead(constants_only);
      results.read_ahead(multiplier.runs(multiplier.zeros()), constants_only);
    };

    pipeline.start_weights(-block[1]);
    read_ahead(true);
    grid.when_ready(
        results.wanted(),
        [&] {
          pipeline.start_operands([&] { read_ahead(false); });
          const Values sums = sum_steps(writer, pipeline, tiling.summation(product),
                                        tiling.additions(product), multiplier.zeros(), multiply);
          if (tiling.ends_in_registers)
            return results.finish(multiplier.runs(multiplier.finish(sums)));
          multiplier.spill(multiplier.finish(sums), memory);
          results.finish();
        },
        [&] { pipeline.abandon(); });
  });
}

}  // namespace ingot::gpu
