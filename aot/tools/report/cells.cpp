#include "aot/tools/report/cells.h"

namespace ingot {

std::string launch_anchor(size_t variant, size_t launch) {
  return fmt::format("v{}-{}", variant, launch);
}

Html kernel_cell(const Description& launch, const std::string& anchor) {
  return Html(R"(<td class="kernel"><a href="#{0}" title="{1}">{1}</a>)", anchor,
              text_of(launch["name"]));
}

Html sources_cell(const Description& launch) {
  const Description& sources = launch["sources"];
  if (sources.size() <= 2) return Html(R"(<td class="names">{})", join(sources, ", "));
  Html rest;
  for (size_t i = 1; i < sources.size(); ++i) rest += Html("<div>{}</div>", text_of(sources[i]));
  return Html(R"(<td class="names"><details><summary>{} and {} more</summary>{}</details>)",
              text_of(sources[0]), sources.size() - 1, rest);
}

Html share_cells(double part, double total, double largest) {
  return Html(R"(<td class="number">{:.1f}<td class="bar"><div style="width:{:.0f}%"></div>)",
              part > 0 ? part / total * 100 : 0, part > 0 ? part / largest * 100 : 0);
}

}  // namespace ingot
