#include "aot/bundle/description.h"

#include <algorithm>

#include "aot/bundle/codes.h"
#include "aot/io/dtype_codes.h"
#include "ir/error.h"
#include "ir/index.h"

namespace ingot {
namespace {

using Json = Description;

/// A constant, or an expression over the dimensions' names.
Json describe_extent(const BundleFile& file, const ingot_format_extent& extent) {
  if (extent.operations.count == 0) return extent.bound;
  constexpr std::array forms{"({} + {})", "{} * {}",     "({} / {})",
                             "({} % {})", "min({}, {})", "max({}, {})"};
  const auto dimensions = file.table<ingot_format_dimension>(INGOT_TABLE_DIMENSIONS);
  std::vector<std::string> stack;
  for (const auto& step :
       file.table<ingot_format_operation>(INGOT_TABLE_OPERATIONS, extent.operations)) {
    if (step.code == INGOT_PUSH_CONSTANT) {
      stack.push_back(std::to_string(step.value));
    } else if (step.code == INGOT_PUSH_DIMENSION && std::cmp_less(step.value, dimensions.size()) &&
               step.value >= 0) {
      stack.emplace_back(file.string(dimensions[step.value].name));
    } else if (step.code >= INGOT_ADD && step.code <= INGOT_MAX && stack.size() >= 2) {
      const std::string right = std::move(stack.back());
      stack.pop_back();
      stack.back() = fmt::format(fmt::runtime(forms[step.code - INGOT_ADD]), stack.back(), right);
    } else {
      fail("{}: damaged bundle: bad shape", file.name());
    }
  }
  return stack.back();
}

Json describe_tensors(const BundleFile& file, std::span<const ingot_format_tensor> tensors) {
  Json list = Json::array();
  for (const ingot_format_tensor& tensor : tensors) {
    const std::optional<DType> dtype = dtype_of_code(tensor.dtype);
    Json& json = list.emplace_back();
    json["name"] = file.string(tensor.name);
    json["dtype"] = dtype ? to_string(*dtype) : "unknown";
    json["shape"] = json["max_shape"] = Json::array();
    for (const auto& extent :
         file.table<ingot_format_extent>(INGOT_TABLE_EXTENTS, tensor.extents)) {
      json["shape"].push_back(describe_extent(file, extent));
      json["max_shape"].push_back(extent.bound);
    }
    json["bytes"] = tensor.max_bytes;
    if (tensor.scale != 0) {
      json["scale"] = tensor.scale;
      json["zero_point"] = tensor.zero_point;
    }
  }
  return list;
}

void describe_interface(const BundleFile& file, Json& json) {
  Json entries = Json::array();
  for (const auto& record : file.table<ingot_format_entry>(INGOT_TABLE_ENTRIES)) {
    const auto tensors = [&](const ingot_format_range& range) {
      return describe_tensors(file, file.table<ingot_format_tensor>(INGOT_TABLE_TENSORS, range));
    };
    entries.push_back({{"name", file.string(record.name)},
                       {"inputs", tensors(record.inputs)},
                       {"outputs", tensors(record.outputs)}});
  }
  json["inputs"] = entries[0]["inputs"];
  json["outputs"] = entries[0]["outputs"];
  json["entries"] = entries;
  json["states"] = describe_tensors(file, file.table<ingot_format_tensor>(INGOT_TABLE_STATES));
  json["dimensions"] = Json::array();
  for (const auto& record : file.table<ingot_format_dimension>(INGOT_TABLE_DIMENSIONS)) {
    json["dimensions"].push_back(
        {{"name", file.string(record.name)}, {"min", record.min}, {"max", record.max}});
  }
  json["metadata"] = Json::object();
  for (const auto& record : file.table<ingot_format_metadata>(INGOT_TABLE_METADATA)) {
    json["metadata"][file.string(record.name)] = file.string(record.value);
  }
}

/// One element a launch, in the order of the plans.
Json describe_launches(const BundleFile& file, const ingot_format_variant& variant,
                       const Notes& notes) {
  const auto kernels = file.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels);
  const std::vector<int64_t> trips = trip_counts(file);
  Json list = Json::array();
  for (const auto& [entry, i, number] : file.launches(variant)) {
    const ingot_format_kernel& kernel = kernels[number];
    Json& json = list.emplace_back();
    json["name"] = notes.commands[i].kernel;
    json["entry"] = entry;
    json["trips"] = trips[i];
    if (variant.backend == INGOT_BACKEND_CPU) {
      json["tiles"] = kernel.grid[0];
      json["code_offset"] = kernel.offset;
    } else {
      json["grid"] = kernel.grid;
      json["block"] = kernel.block;
      json["shared_bytes"] = kernel.shared_bytes;
    }
    json["flops"] = notes.commands[i].flops;
    json["bytes_moved"] = notes.commands[i].bytes_moved;
    for (const auto& [key, share] : notes.commands[i].shares) json[key] = share;
    json["sources"] = notes.commands[i].sources;
  }
  return list;
}

/// What a firmware sets aside for a variant, apart from the loader's own code, structures and
/// stack.
void add_footprint(const BundleFile& file, const ingot_format_variant& variant, Json& json) {
  uint64_t stack = 0;
  for (const auto& kernel : file.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels))
    stack = std::max<uint64_t>(stack, kernel.shared_bytes);
  uint64_t ports = 0;
  for (const auto& entry : file.table<ingot_format_entry>(INGOT_TABLE_ENTRIES)) {
    uint64_t own = 0;
    for (const ingot_format_range& range : {entry.inputs, entry.outputs}) {
      for (const auto& tensor : file.table<ingot_format_tensor>(INGOT_TABLE_TENSORS, range))
        own += tensor.max_bytes;
    }
    ports = std::max(ports, own);
  }
  const bool io_in_arena = (variant.flags & INGOT_VARIANT_IO_IN_ARENA) != 0;
  json["io_in_arena"] = io_in_arena;
  json["stack_bytes"] = stack;
  json["ram_bytes"] = json["context_bytes"].get<uint64_t>() + stack + (io_in_arena ? 0 : ports);
  json["flash_bytes"] = file.bytes().size();
}

struct ImageCounts {
  uint64_t reads = 0;
  uint64_t gated_reads = 0;
  uint64_t working_bytes = 0;
};

/// Takes records from the front of a list of words that the loader's core has not checked.
template <class Record>
std::span<const Record> take(const BundleFile& file, std::span<const uint32_t>& words,
                             size_t count) {
  const size_t length = count * (sizeof(Record) / alignof(uint32_t));
  if (length > words.size()) fail("{}: damaged bundle: bad images", file.name());
  const std::span records(reinterpret_cast<const Record*>(words.data()), count);
  words = words.subspan(length);
  return records;
}

ImageCounts count_images(const BundleFile& file, const ingot_format_variant& variant) {
  ImageCounts counts;
  if ((variant.flags & INGOT_VARIANT_IMAGES) == 0) return counts;
  std::span<const uint32_t> words = file.table<uint32_t>(INGOT_TABLE_INDICES)
                                        .subspan(variant.sections.first + variant.sections.count);
  const uint32_t count = take<uint32_t>(file, words, 1)[0];
  for (const auto& image : take<ingot_format_image>(file, words, count)) {
    if (image.contents.space == INGOT_SPACE_ARENA)
      counts.working_bytes += uint64_t{image.width} * image.height * 4 * image.channel_bytes;
  }
  const auto reads = take<ingot_format_image_reads>(file, words, variant.kernels.count);
  for (const LaunchPlace& launch : file.launches(variant)) {
    counts.reads += reads[launch.kernel].all;
    counts.gated_reads += reads[launch.kernel].gated;
  }
  return counts;
}

Json describe_variant(const BundleFile& file, const ingot_format_variant& variant,
                      const Notes& notes) {
  uint64_t arena = 0;
  uint64_t scratch = 0;
  for (const auto& plan : file.table<ingot_format_plan>(INGOT_TABLE_PLANS, variant.plans)) {
    arena = std::max(arena, plan.arena_bytes);
    scratch = std::max(scratch, plan.scratch_bytes);
  }
  uint64_t weights = 0;
  for (uint32_t slot = INGOT_SLOT_CONSTANTS; slot < variant.sections.count; ++slot) {
    weights += file.section(variant, slot).bytes;
  }
  Json needs = Json::array();
  for (const auto& need :
       file.table<ingot_format_requirement>(INGOT_TABLE_REQUIREMENTS, variant.requirements)) {
    needs.push_back(file.string(need.name));
  }
  if (variant.backend == INGOT_BACKEND_CUDA) {
    const bool is_exact = (variant.flags & INGOT_VARIANT_EXACT_LEVEL) != 0;
    const char* exactly = variant.level >= 90 ? "a" : " exactly";  // NVIDIA's suffix began there
    needs.push_back(fmt::format("sm_{}{}", variant.level, is_exact ? exactly : ""));
  }
  const Json launches = describe_launches(file, variant, notes);
  const ImageCounts images = count_images(file, variant);
  const auto aligned = [](int64_t size) { return round_up(size, INGOT_ALIGNMENT); };
  Json json{{"target", file.string(variant.name)},
            {"backend", backend_name(variant.backend)},
            {"requires", needs},
            {"kernel_count", launches.size()},
            {"distinct_kernel_count", variant.kernels.count},
            {"read_image", images.reads},
            {"gated_read_image", images.gated_reads},
            {"arena_bytes", arena},
            {"image_bytes", images.working_bytes},
            {"scratch_bytes", scratch},
            {"state_bytes", variant.state_bytes},
            {"context_bytes",
             aligned(arena) + aligned(scratch) + variant.state_bytes + images.working_bytes},
            {"weight_bytes", weights},
            {"code_bytes", file.section(variant, INGOT_SLOT_CODE).bytes},
            {"cubin_bytes", file.cubin(variant) ? file.cubin(variant)->bytes : 0}};
  if (variant.architecture == INGOT_ARCHITECTURE_CORTEX_M ||
      variant.architecture == INGOT_ARCHITECTURE_RISCV32)
    add_footprint(file, variant, json);
  json["kernels"] = launches;
  return json;
}

}  // namespace

Json describe(const BundleFile& file, const Notes& notes) {
  Json json{
      {"format_version", file.header().version},
      {"file_bytes", file.bytes().size()},
      {"compressed", std::ranges::any_of(file.sections(), &ingot_format_section::compression)},
      {"signed", file.header().signature_bytes != 0}};
  describe_interface(file, json);
  json["checks"] = file.checks();
  json["provenance"] = notes.provenance;
  json["variants"] = Json::array();
  for (const auto& variant : file.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)) {
    json["variants"].push_back(describe_variant(file, variant, notes));
  }
  return json;
}

std::string text_of(const Json& value) {
  return value.is_string() ? printable(value.get<std::string>())
                           : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string abridged(const Json& value, size_t longest) {
  const std::string text = text_of(value);
  return fmt::format("{:.{}}{}", text, longest, text.size() > longest ? "..." : "");
}

std::string join(const Json& list, std::string_view separator) {
  std::string text;
  for (const Json& item : list) text += std::string(text.empty() ? "" : separator) + text_of(item);
  return text;
}

std::string size_of(const Json& count) {
  const auto size = count.get<double>();
  if (size < 10'000) return fmt::format("{} B", count.dump());
  if (size < 1 << 20) return fmt::format("{:.1f} KiB", size / (1 << 10));
  return fmt::format("{:.1f} MiB", size / (1 << 20));
}

std::string launch_size_of(const Json& launch) {
  std::string size =
      launch.contains("tiles")
          ? fmt::format("{} tile{}", text_of(launch["tiles"]), launch["tiles"] == 1 ? "" : "s")
          : fmt::format("grid {}, block {}", join(launch["grid"], "x"), join(launch["block"], "x"));
  if (launch["trips"] != 1) size += fmt::format(", {} trips", text_of(launch["trips"]));
  return size;
}

std::string sources_of(const Json& launch) {
  return list_sources({.sources = launch["sources"].get<std::vector<std::string>>()});
}

std::string tabulate(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("  {:<{}}", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace ingot
