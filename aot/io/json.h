// Reads the JSON files that users give. Every value knows its line and column, so that a complaint
// can say where. Comments are allowed; repeated keys, and keys that nothing reads, are not.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/access.h"
#include "ir/error.h"

namespace ingot::json {

/// An `Error` that has its place already.
class PlacedError : public Error {
 public:
  using Error::Error;
};

struct Element {
  enum class Kind : uint8_t { null, boolean, integer, real, text, array, object };
  Kind kind = Kind::null;
  int line = 1;
  int column = 1;
  int64_t whole = 0;  // of a boolean or an integer; a u64 keeps its bits
  double real = 0;    // of those, or of a real
  std::string characters;
  std::vector<Element> children;  // of an array or an object
  std::string key;                // within an object
  mutable bool was_read = false;
  mutable std::vector<std::string> absent_keys;  // those that `find` did not find

  bool is(Kind other) const { return kind == other; }
  bool is_number() const { return is(Kind::integer) || is(Kind::real); }

  /// Each of these refuses an element of another kind.
  bool boolean() const;
  int64_t integer() const;
  int64_t integer(int64_t low, int64_t high) const;
  double number() const;
  const std::string& text() const;
  Dims integers() const;
  std::span<const Element> items() const;
  std::span<const Element> members() const;

  /// A member of an object. `find` gives null if there is none.
  const Element* find(std::string_view name) const;
  const Element& operator[](std::string_view name) const;
  /// Refuses the members that nothing has asked for, which are usually misspelt.
  void require_all_read() const;
  /// Refuses an object whose "format" or "version" is another. `what` is the user's word for it.
  void require_format(std::string_view what, std::string_view format, int version) const;

  [[noreturn]] void reject(std::string_view message) const;
  /// Gives this place to any `Error` from `action` that has none.
  void blame(const std::function<void()>& action) const;
};

struct Document {
  Element root;
  /// The tokens alone, which are the same however the file is laid out and encoded.
  std::string canonical;
};

/// Takes UTF-8, with or without a byte order mark, and UTF-16 with one.
Document parse(std::string_view bytes);

/// Parses a file and gives it to `read`. An `Error` from either then names the path.
void read_file(const std::string& path, const std::function<void(const Element& root)>& read);

}  // namespace ingot::json
