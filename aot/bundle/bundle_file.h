// A bundle that the loader has checked, for tools that look inside it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "aot/io/files.h"
#include "ingot.h"
#include "ingot_format.h"

namespace ingot {

struct LaunchPlace {
  uint32_t entry;
  uint32_t command;  // in the manifest
  uint32_t kernel;   // in the variant
};

class BundleFile {
 public:
  /// Both throw `Error` unless the bundle is sound. `name` is for messages.
  explicit BundleFile(const std::string& path) : BundleFile(map_file(path), path) {}
  BundleFile(FileBytes contents, std::string name, uint32_t flags = 0);

  const std::string& name() const { return name_; }
  std::span<const std::byte> bytes() const { return contents_.bytes; }
  const ingot_bundle& bundle() const { return bundle_; }
  const ingot_format_header& header() const;
  std::span<const ingot_format_section> sections() const;
  const ingot_format_section& section(const ingot_format_variant& variant, uint32_t slot) const {
    return sections()[table<uint32_t>(INGOT_TABLE_INDICES, variant.sections)[slot]];
  }
  /// Decompressed, if need be.
  std::string read(const ingot_format_section& section) const;
  /// A CPU image, or the text of a GPU program.
  std::string read_code(const ingot_format_variant& variant) const;
  /// In the order of the plans, which is how `inspect` numbers them.
  std::vector<LaunchPlace> launches(const ingot_format_variant& variant) const;
  /// Null if the variant has none.
  const ingot_format_section* cubin(const ingot_format_variant& variant) const;
  /// The message of each check. A status word of n means the one at position n - 1.
  std::vector<std::string> checks() const;

  template <class Record>
  std::span<const Record> table(int number) const {
    const auto& range = reinterpret_cast<const ingot_format_range*>(bundle_.manifest_)[number];
    return {reinterpret_cast<const Record*>(bundle_.manifest_ + range.first), range.count};
  }
  template <class Record>
  std::span<const Record> table(int number, const ingot_format_range& range) const {
    return table<Record>(number).subspan(range.first, range.count);
  }
  const char* string(uint32_t offset) const { return &table<char>(INGOT_TABLE_STRINGS)[offset]; }

 private:
  FileBytes contents_;
  std::string name_;
  ingot_bundle bundle_{};
};

}  // namespace ingot
