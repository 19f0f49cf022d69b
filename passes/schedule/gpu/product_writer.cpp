// The kernel of a tiled product. Weights start on their way while earlier kernels still run.
#include "passes/schedule/gpu/multiplier.h"
#include "passes/schedule/gpu/results.h"

namespace ingot::gpu {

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
    Flow flow(writer, grid, product, tiling, block[3], rows, columns);
    const Multiplier multiplier(writer, grid, product, tiling);
    Results results(writer, grid, product, tiling, block, memory);
    const auto multiply = [&](const Index& step, const Values& sums, const Meanwhile& meanwhile) {
      return multiplier.multiply(sums, rows.tile(step), columns.tile(step), meanwhile);
    };

    flow.start_weights(-block[1]);
    results.read_ahead(true);
    grid.when_ready(
        results.wanted(),
        [&] {
          flow.start_operands([&] { results.read_ahead(false); });
          multiplier.spill(flow.run(multiplier.zeros(), multiply), memory);
          results.finish();
        },
        [&] { flow.abandon(); });
  });
}

}  // namespace ingot::gpu
