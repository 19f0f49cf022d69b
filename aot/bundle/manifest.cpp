#include "aot/bundle/manifest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <map>
#include <utility>

#include "aot/bundle/codes.h"
#include "aot/bundle/image_reads.h"
#include "aot/io/dtype_codes.h"
#include "ingot_format.h"
#include "ir/error.h"

namespace ingot {
namespace {

static_assert(std::endian::native == std::endian::little, "records are written as they lie");

template <class Field>
Field narrow(int64_t value, std::string_view what) {
  if (!std::in_range<Field>(value)) fail("{} is {}, more than a bundle can hold", what, value);
  return static_cast<Field>(value);
}

bool reads_dimensions(const Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const Step& step) {
    const auto* launch = std::get_if<Launch>(&step);
    return launch && std::ranges::count(launch->arguments, Space::dims, &Region::space) > 0;
  });
}

/// The symbols that only kernels use, such as a position in a cache. Nothing else would show that
/// the caller has forgotten one.
uint32_t hidden_symbols(const Program& program, size_t entry) {
  const auto reads = [&](const Variant& variant) { return reads_dimensions(variant.plans[entry]); };
  // A loader that cannot deal out shards must refuse, even if every device does the same.
  const bool is_sharded =
      std::ranges::count(program.symbols, INGOT_DEVICE_DIMENSION, &Symbol::name) > 0;
  if (!is_sharded && std::ranges::none_of(program.variants, reads)) return 0;
  auto hidden = static_cast<uint32_t>((uint64_t{1} << program.symbols.size()) - 1);
  const auto reveal = [&](const TensorInfo& tensor) {
    for (const Index& extent : tensor.shape) {
      for (const Variable& symbol : extent.variables()) hidden &= ~(uint32_t{1} << symbol.id);
    }
  };
  const Signature& signature = program.signatures[entry];
  std::ranges::for_each(signature.inputs, reveal);
  std::ranges::for_each(signature.outputs, reveal);
  for (const int symbol : signature.unused_symbols) hidden &= ~(uint32_t{1} << symbol);
  return hidden;
}

/// Importers record a tensor's quantization as the metadata NAME.scale and NAME.zero_point.
template <class Number>
Number quantization(const Program& program, const std::string& key) {
  Number value = 0;
  if (const auto found = program.metadata.find(key); found != program.metadata.end()) {
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), value);
  }
  return value;
}

class Encoder {
 public:
  Encoder(const Program& program, const ConstantLayout& layout, const Cubins& cubins)
      : program_(program), layout_(layout), cubins_(cubins) {}

  std::string encode() {
    add_string("");
    add_interface();
    for (size_t number = 0; number < program_.variants.size(); ++number) add_variant(number);

    std::array<ingot_format_range, INGOT_TABLE_COUNT> directory{};
    std::string bytes(sizeof directory, '\0');
    for (int table = 0; table < INGOT_TABLE_COUNT; ++table) {
      bytes.resize(round_up(static_cast<int64_t>(bytes.size()), 8));
      directory[table] = {narrow<uint32_t>(bytes.size(), "the manifest's size"), counts_[table]};
      bytes += tables_[table];
    }
    return bytes.replace(0, sizeof directory, reinterpret_cast<const char*>(directory.data()),
                         sizeof directory);
  }

 private:
  template <class Record>
  void add(int table, const Record& record) {
    tables_[table].append(reinterpret_cast<const char*>(&record), sizeof record);
    ++counts_[table];
  }

  /// The records that `fill` adds to a table.
  template <class Fill>
  ingot_format_range range_of(int table, Fill fill) {
    const uint32_t first = counts_[table];
    fill();
    return {first, counts_[table] - first};
  }

  uint32_t add_string(std::string_view text) {
    const auto [found, is_new] = strings_.emplace(text, counts_[INGOT_TABLE_STRINGS]);
    if (is_new) {
      for (const char letter : text) add(INGOT_TABLE_STRINGS, letter);
      add(INGOT_TABLE_STRINGS, '\0');
    }
    return found->second;
  }

  void add_operation(uint32_t code, int64_t value = 0) {
    depth_ += code < INGOT_ADD ? 1 : -1;
    if (depth_ > INGOT_MAX_EXPRESSION_DEPTH) fail("a variable shape is nested too deeply");
    add(INGOT_TABLE_OPERATIONS,
        ingot_format_operation{code, narrow<int32_t>(value, "a number in a variable shape")});
  }

  void add_atom(const Atom& atom) {
    if (atom.kind == Atom::Kind::variable) {
      expect(atom.variable.kind == Variable::Kind::symbol && !atom.variable.is_defined(),
             "an extent of the interface uses only the caller's symbols");
      add_operation(INGOT_PUSH_DIMENSION, atom.variable.id);
      return;
    }
    add_expression(atom.left);
    add_expression(atom.kind == Atom::Kind::quotient ? max(atom.right, 1) : atom.right);
    switch (atom.kind) {
      case Atom::Kind::product: add_operation(INGOT_MULTIPLY); break;
      case Atom::Kind::quotient:
      case Atom::Kind::divide: add_operation(INGOT_FLOOR_DIVIDE); break;
      case Atom::Kind::modulo: add_operation(INGOT_MODULO); break;
      case Atom::Kind::min: add_operation(INGOT_MIN); break;
      default: add_operation(INGOT_MAX);
    }
  }

  void add_expression(const Index& index) {
    narrow<int32_t>(std::max(index.high(), -index.low()), "a number in a variable shape");
    const int outer_depth = depth_;
    const auto accumulate = [&] {
      if (depth_ > outer_depth + 1) add_operation(INGOT_ADD);
    };
    for (const Term& term : index.terms()) {
      add_atom(*term.atom);
      if (term.coefficient != 1) {
        add_operation(INGOT_PUSH_CONSTANT, term.coefficient);
        add_operation(INGOT_MULTIPLY);
      }
      accumulate();
    }
    if (index.constant() != 0 || index.is_constant()) {
      add_operation(INGOT_PUSH_CONSTANT, index.constant());
      accumulate();
    }
  }

  void add_extent(const Index& extent) {
    depth_ = 0;
    const ingot_format_range operations = range_of(INGOT_TABLE_OPERATIONS, [&] {
      if (!extent.is_constant()) add_expression(extent);
    });
    add(INGOT_TABLE_EXTENTS,
        ingot_format_extent{operations, narrow<uint32_t>(extent.high(), "an extent")});
  }

  void add_tensor(int table, const TensorInfo& tensor) {
    if (tensor.shape.size() > INGOT_MAX_RANK) {
      fail("'{}' has rank {}; an input, output or state may have at most {}", tensor.name,
           tensor.shape.size(), INGOT_MAX_RANK);
    }
    ingot_format_tensor record{.name = add_string(tensor.name)};
    record.dtype = dtype_code(tensor.dtype);
    record.element_bytes = bytes(tensor.dtype);
    record.extents = range_of(INGOT_TABLE_EXTENTS, [&] {
      for (const Index& extent : tensor.shape) add_extent(extent);
    });
    record.max_bytes = element_count(tensor.shape) * bytes(tensor.dtype);
    if (is_integer(tensor.dtype)) {
      record.scale = quantization<float>(program_, tensor.name + ".scale");
      record.zero_point = quantization<int32_t>(program_, tensor.name + ".zero_point");
    }
    add(table, record);
  }

  ingot_format_range add_tensors(const std::vector<TensorInfo>& tensors) {
    narrow<uint16_t>(tensors.size(), "the number of inputs or outputs");
    return range_of(INGOT_TABLE_TENSORS, [&] {
      for (const TensorInfo& tensor : tensors) add_tensor(INGOT_TABLE_TENSORS, tensor);
    });
  }

  void add_interface() {
    for (const auto& [name, value] : program_.metadata) {
      add(INGOT_TABLE_METADATA, ingot_format_metadata{add_string(name), add_string(value)});
    }
    if (program_.symbols.size() > INGOT_MAX_DIMENSIONS) {
      fail("the model has {} variable dimensions; a bundle may have at most {}",
           program_.symbols.size(), INGOT_MAX_DIMENSIONS);
    }
    for (const Symbol& symbol : program_.symbols) {
      add(INGOT_TABLE_DIMENSIONS,
          ingot_format_dimension{add_string(symbol.name), narrow<int32_t>(symbol.low, symbol.name),
                                 narrow<int32_t>(symbol.high, symbol.name)});
    }
    for (const StateInfo& state : program_.states) add_tensor(INGOT_TABLE_STATES, state.tensor);
    for (size_t entry = 0; entry < program_.signatures.size(); ++entry) {
      const Signature& signature = program_.signatures[entry];
      add(INGOT_TABLE_ENTRIES,
          ingot_format_entry{add_string(signature.name), add_tensors(signature.inputs),
                             add_tensors(signature.outputs), hidden_symbols(program_, entry)});
    }
  }

  static ingot_format_argument argument(uint8_t space, int index, int64_t offset) {
    return {static_cast<uint32_t>(offset),
            narrow<uint8_t>(offset >> 32, "an offset, in units of 4 GiB,"), space,
            static_cast<uint16_t>(index)};
  }

  ingot_format_argument constant_argument(int number, int64_t offset) const {
    const PoolPlace& place = placements_->at(number);
    return argument(INGOT_SPACE_CONSTANTS, INGOT_SLOT_CONSTANTS + slots_.at(place.pool),
                    place.offset + offset);
  }

  void add_argument(uint8_t space, int index, int64_t offset) {
    add(INGOT_TABLE_ARGUMENTS, argument(space, index, offset));
  }

  void add_argument(const Region& region) {
    switch (region.space) {
      case Space::constants:
        return add(INGOT_TABLE_ARGUMENTS, constant_argument(region.index, region.offset));
      case Space::state: return add_argument(INGOT_SPACE_STATE, 0, region.offset);
      case Space::arena: return add_argument(INGOT_SPACE_ARENA, 0, region.offset);
      case Space::input: return add_argument(INGOT_SPACE_INPUT, region.index, region.offset);
      case Space::output: return add_argument(INGOT_SPACE_OUTPUT, region.index, region.offset);
      case Space::dims: return add_argument(INGOT_SPACE_DIMENSIONS, 0, region.offset);
      case Space::status: return add_argument(INGOT_SPACE_STATUS, 0, 0);
      case Space::image:
        return add_argument(INGOT_SPACE_IMAGE, narrow<uint16_t>(region.index, "an image's number"),
                            0);
    }
  }

  void add_launch(const Launch& launch, const Target& target) {
    expect(launch.arguments.size() <= INGOT_MAX_ARGUMENTS, "a launch has at most 64 arguments");
    ingot_format_command record{.kind = INGOT_COMMAND_LAUNCH};
    record.flags = launch.barrier ? INGOT_LAUNCH_BARRIER : 0;
    record.operand = launch.kernel;
    record.arguments = range_of(INGOT_TABLE_ARGUMENTS, [&] {
      for (const Region& region : launch.arguments) add_argument(region);
    });
    // Only CUDA builds a graph; elsewhere the list would be dead weight, perhaps in flash.
    std::vector<int> after = target.backend == Backend::cuda ? launch.after : std::vector<int>();
    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
    record.dependencies = range_of(INGOT_TABLE_INDICES, [&] {
      for (const uint32_t step : after) add(INGOT_TABLE_INDICES, step);
    });
    add(INGOT_TABLE_COMMANDS, record);
  }

  void add_repeat(const Repeat& repeat) {
    ingot_format_command record{.kind = INGOT_COMMAND_REPEAT};
    record.operand = narrow<int32_t>(repeat.count, "a loop's trip count");
    record.body = repeat.length;
    record.arguments = range_of(INGOT_TABLE_ARGUMENTS, [&] {
      if (repeat.flag) add_argument(INGOT_SPACE_ARENA, 0, *repeat.flag);
    });
    add(INGOT_TABLE_COMMANDS, record);
  }

  void add_plan(const Plan& plan, const Target& target) {
    const ingot_format_range commands = range_of(INGOT_TABLE_COMMANDS, [&] {
      for (const Step& step : plan.steps) {
        if (const auto* launch = std::get_if<Launch>(&step)) add_launch(*launch, target);
        if (const auto* repeat = std::get_if<Repeat>(&step)) add_repeat(*repeat);
      }
    });
    add(INGOT_TABLE_PLANS, ingot_format_plan{static_cast<uint64_t>(plan.arena_bytes),
                                             static_cast<uint64_t>(plan.scratch_bytes), commands});
  }

  void add_kernel(const Variant& variant, size_t number) {
    const Kernel& kernel = variant.kernels[number];
    ingot_format_kernel record{.grid = {1, 1, 1}, .block = {1, 1, 1}};
    record.scalar_count = kernel.counters;
    if (variant.target.is_gpu()) {
      record.name = add_string(kernel.name);
      for (int axis = 0; axis < 3; ++axis) {
        record.grid[axis] = narrow<uint32_t>(kernel.grid[axis], "a grid");
        record.block[axis] = narrow<uint16_t>(kernel.block[axis], "a block");
      }
      record.shared_bytes = narrow<uint32_t>(kernel.shared_bytes, "a kernel's shared memory");
      record.flags = kernel.overlaps ? INGOT_KERNEL_OVERLAPS : 0;
    } else {
      const uint32_t thumb_bit = variant.target.cpu.triple.starts_with("thumb") ? 1 : 0;
      record.offset = variant.code.entries.at(number) & ~thumb_bit;
      record.grid[0] = narrow<uint32_t>(kernel.tiles, "a tile count");
      if (!variant.code.stacks.empty()) record.shared_bytes = variant.code.stacks.at(number);
    }
    add(INGOT_TABLE_KERNELS, record);
  }

  ingot_format_range add_sections(size_t number) {
    placements_ = &layout_.placements[number];
    slots_.clear();
    return range_of(INGOT_TABLE_INDICES, [&] {
      add(INGOT_TABLE_INDICES, code_section(number));
      add(INGOT_TABLE_INDICES, state_section);
      for (const PoolPlace& place : *placements_) {
        if (slots_.emplace(place.pool, slots_.size()).second) {
          add(INGOT_TABLE_INDICES, pool_section(program_, place.pool));
        }
      }
    });
  }

  template <class Record>
  void add_words(const Record& record) {
    using Words = std::array<uint32_t, sizeof record / 4>;
    for (const uint32_t word : std::bit_cast<Words>(record)) add(INGOT_TABLE_INDICES, word);
  }

  void add_images(const Variant& variant) {
    add_words(static_cast<uint32_t>(variant.images.size()));
    for (const Image& image : variant.images) {
      add_words(ingot_format_image{static_cast<uint32_t>(image.width),
                                   static_cast<uint32_t>(image.height),
                                   static_cast<uint32_t>(bytes(image.dtype)),
                                   image.constant ? constant_argument(*image.constant, 0)
                                                  : argument(INGOT_SPACE_ARENA, 0, 0)});
    }
    for (const Kernel& kernel : variant.kernels) add_words(count_image_reads(kernel));
  }

  void add_processor(const Variant& variant, ingot_format_variant& record) {
    // AMX takes the operating system's permission, which a model that has no use for it is spared.
    Target target = variant.target;
    if (std::ranges::none_of(variant.kernels, &Kernel::uses_amx))
      std::erase_if(target.cpu.features, [](const auto& name) { return name.starts_with("amx-"); });
    const Processor processor = processor_of(target);
    record.architecture = processor.architecture;
    record.requirements = range_of(INGOT_TABLE_REQUIREMENTS, [&] {
      for (const Requirement& need : processor.requirements) {
        add(INGOT_TABLE_REQUIREMENTS,
            ingot_format_requirement{add_string(need.name), need.word, need.mask});
        record.level += std::popcount(need.mask);
      }
    });
  }

  void add_variant(size_t number) {
    const Variant& variant = program_.variants[number];
    const Target& target = variant.target;
    ingot_format_variant record{.name = add_string(target.name)};
    record.backend = backend_code(target.backend);
    record.state_bytes = program_.state_bytes;
    record.sections = add_sections(number);
    if (!variant.images.empty()) {
      record.flags = INGOT_VARIANT_IMAGES;
      add_images(variant);
    }
    for (const Plan& plan : variant.plans) {
      for (const int64_t offset : plan.port_offsets) {
        record.flags = INGOT_VARIANT_IO_IN_ARENA;
        add(INGOT_TABLE_INDICES, narrow<uint32_t>(offset, "an offset in the arena"));
      }
    }
    if (target.backend == Backend::cpu) add_processor(variant, record);
    if (target.backend == Backend::cuda) {
      record.level = target.gpu.sm;
      // What takes the shared memory of an A100 or an Orin is for no later card, and comes first on
      // its own.
      const bool is_for_one_chip = target.gpu.sm < 90 && target.gpu.shared_bytes > 99 << 10;
      if (target.gpu.warpgroups || is_for_one_chip) record.flags |= INGOT_VARIANT_EXACT_LEVEL;
    }
    if (const auto cubin = cubins_.find(number); cubin != cubins_.end()) {
      record.cubin =
          pool_section(program_, layout_.pools.size() + std::distance(cubins_.begin(), cubin));
    }
    record.kernels = range_of(INGOT_TABLE_KERNELS, [&] {
      for (size_t kernel = 0; kernel < variant.kernels.size(); ++kernel)
        add_kernel(variant, kernel);
    });
    record.plans = range_of(INGOT_TABLE_PLANS, [&] {
      for (const Plan& plan : variant.plans) add_plan(plan, target);
    });
    add(INGOT_TABLE_VARIANTS, record);
  }

  const Program& program_;
  const ConstantLayout& layout_;
  const Cubins& cubins_;
  std::array<std::string, INGOT_TABLE_COUNT> tables_;
  std::array<uint32_t, INGOT_TABLE_COUNT> counts_{};
  std::map<std::string, uint32_t> strings_;
  int depth_ = 0;  // of the stack, in the extent being encoded

  // Of the variant being encoded.
  const std::vector<PoolPlace>* placements_ = nullptr;
  std::map<int, int> slots_;  // of each pool that it uses
};

}  // namespace

std::string encode_manifest(const Program& program, const ConstantLayout& layout,
                            const Cubins& cubins) {
  return Encoder(program, layout, cubins).encode();
}

}  // namespace ingot
