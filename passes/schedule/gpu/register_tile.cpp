#include "passes/schedule/gpu/register_tile.h"

#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {

Values load_lines(Builder& b, DType dtype, const SharedTile& tile, const ThreadLines& lines,
                  const Index& k) {
  const auto load = [&](int i, int step, int lanes) {
    return b.load({dtype, lanes}, tile.at(b, lines.position(i), k + step), 4 * lanes);
  };
  Values along_k;
  for (int i = 0; lines.k_major && i < lines.count; ++i) along_k.push_back(load(i, 0, 4));
  Values result;
  for (int step = 0; step < 4; ++step) {
    Values parts;
    for (int i = 0; i < lines.count; i += lines.run())
      parts.push_back(lines.k_major ? b.extract(along_k[i], step) : load(i, step, lines.run()));
    result.push_back(b.join(parts));
  }
  return result;
}

Values multiply_lines(KernelWriter& writer, const Values& rows, const Values& columns,
                      Values sums) {
  for (size_t step = 0; step < rows.size(); ++step) {
    for (int i = 0; i < std::ssize(sums); ++i)
      sums[i] = multiply_add(writer, writer.b.extract(rows[step], i), columns[step], sums[i]);
  }
  return sums;
}

void store_lines(Builder& b, Value memory, int64_t pitch, const ThreadLines& rows,
                 const ThreadLines& columns, const Values& sums) {
  for (int i = 0; i < rows.count; ++i) {
    for (int j = 0; j < columns.count; j += columns.run()) {
      b.store(b.advance(memory, rows.position(i) * pitch + columns.position(j) * 4),
              b.extract(sums[i], j, columns.run()), 4 * columns.run());
    }
  }
}

}  // namespace ingot::gpu
