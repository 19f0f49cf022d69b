#include "aot/io/json.h"

#include <fmt/ranges.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "aot/io/files.h"

namespace ingot::json {
namespace {

using Kind = Element::Kind;

constexpr size_t deepest_nesting = 256;

/// `bytes` begin with a byte order mark, which tells iconv their order.
std::string from_utf16(std::string_view bytes) {
  iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (std::bit_cast<intptr_t>(opened) == -1)
    fail("this system cannot convert UTF-16; save the file as UTF-8");
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv(converter.get(), &from, &unread, &to, &room) == SIZE_MAX)
    fail("the file is marked as UTF-16, but is not at byte {}", bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

/// Shows how far the parser has read, which it does not tell by itself.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  std::string_view::iterator at;
  size_t* count;

  const char& operator*() const { return *at; }
  Cursor& operator++() {
    ++at;
    ++*count;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }
};

/// Receives the parser's events.
class Assembler {
 public:
  explicit Assembler(std::string_view text) : text_(text) {}

  Document run() {
    // The parser would take a NUL for the end of a comment, or of the text. Padding may be that.
    text_ = text_.substr(0, text_.find_last_not_of('\0') + 1);
    if (const size_t nul = text_.find('\0'); nul != std::string_view::npos) {
      advance(nul);
      place_.reject(
          "not valid JSON: a NUL character\n"
          "  if the file is UTF-32, or UTF-16 with no byte order mark, save it as UTF-8");
    }
    nlohmann::json::sax_parse(Cursor{text_.begin(), &read_}, Cursor{text_.end(), &read_}, this,
                              nlohmann::json::input_format_t::json, true, true);
    return std::move(document_);
  }

  bool null() { return finish(begin(Kind::null)); }
  bool boolean(bool value) { return number(Kind::boolean, value ? 1 : 0, value ? 1 : 0); }
  bool number_integer(int64_t value) {
    return number(Kind::integer, value, static_cast<double>(value));
  }
  bool number_unsigned(uint64_t value) {
    return number(Kind::integer, static_cast<int64_t>(value), static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) {
    return number(Kind::real, 0, value);
  }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Kind::array); }
  bool start_object(size_t /*size*/) { return open(Kind::object); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool string(std::string& value) {
    Element element = begin(Kind::text);
    element.characters = std::move(value);
    return finish(std::move(element));
  }

  bool key(std::string& name) {
    const Element place = begin(Kind::text);
    if (!open_.back().keys.insert(name).second)
      place.reject(fmt::format("\"{}\" is given twice", name));
    open_.back().key = std::move(name);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& error) {
    advance(std::clamp<size_t>(position, 1, text_.size() + 1) - 1);
    // The parser's message begins with a place of its own, whose column counts bytes.
    const std::string_view message = error.what();
    const size_t colon = message.find(": ");
    place_.reject(fmt::format("not valid JSON: {:.200}",
                              message.substr(colon == std::string_view::npos ? 0 : colon + 2)));
  }

 private:
  struct Open {
    Element element;
    std::string key;
    std::set<std::string> keys;
  };

  void advance(size_t to) {
    for (; placed_ < to; ++placed_) {
      const std::string_view rest = text_.substr(placed_);
      if (rest[0] == '\n' || (rest[0] == '\r' && !rest.starts_with("\r\n"))) {
        ++place_.line;
        place_.column = 1;
      } else if ((rest[0] & 0xc0) != 0x80) {
        ++place_.column;
      }
    }
  }

  /// An element at the token that has just been read, of which the parser shows only the end.
  Element begin(Kind kind) {
    constexpr std::string_view between_tokens = " \t\r\n,:";
    size_t start = text_.find_first_not_of(between_tokens, placed_);
    while (text_[start] == '/') {
      const size_t comment_end = text_[start + 1] == '/' ? text_.find_first_of("\r\n", start)
                                                         : text_.find("*/", start + 2) + 2;
      start = text_.find_first_not_of(between_tokens, comment_end);
    }
    advance(start);
    Element element{kind, place_.line, place_.column};
    advance(element.is_number() ? read_ - 1 : read_);  // the parser looks beyond a number
    document_.canonical.append(text_.substr(start, placed_ - start)).push_back(' ');
    return element;
  }

  bool finish(Element element) {
    if (open_.empty()) {
      document_.root = std::move(element);
    } else {
      element.key = std::exchange(open_.back().key, {});
      open_.back().element.children.push_back(std::move(element));
    }
    return true;
  }

  bool number(Kind kind, int64_t whole, double real) {
    Element element = begin(kind);
    element.whole = whole;
    element.real = real;
    return finish(std::move(element));
  }

  bool open(Kind kind) {
    open_.push_back({begin(kind)});
    if (open_.size() > deepest_nesting)
      place_.reject(fmt::format("values nest more than {} deep", deepest_nesting));
    return true;
  }

  bool close() {
    begin(Kind::null);
    Element element = std::move(open_.back().element);
    open_.pop_back();
    return finish(std::move(element));
  }

  std::string_view text_;
  size_t read_ = 0;
  size_t placed_ = 0;  // where `place_` is
  Element place_;
  std::vector<Open> open_;
  Document document_;
};

void require(const Element& element, bool fits, std::string_view wanted) {
  constexpr std::array names{"null",     "a boolean", "a whole number", "a real number",
                             "a string", "an array",  "an object"};
  if (!fits)
    element.reject(fmt::format("expected {}, but found {}", wanted,
                               names.at(static_cast<size_t>(element.kind))));
}

}  // namespace

bool Element::boolean() const {
  require(*this, is(Kind::boolean), "true or false");
  return whole != 0;
}

int64_t Element::integer() const {
  // Some writers give every number a decimal point.
  require(*this, is_number() && real == std::trunc(real), "a whole number");
  if (std::abs(real) > 0x1p40) reject("the number is too large");
  return static_cast<int64_t>(real);
}

int64_t Element::integer(int64_t low, int64_t high) const {
  const int64_t value = integer();
  if (value < low || value > high)
    reject(fmt::format("expected a number from {} to {}", low, high));
  return value;
}

double Element::number() const {
  require(*this, is_number(), "a number");
  return real;
}

const std::string& Element::text() const {
  require(*this, is(Kind::text), "a string");
  return characters;
}

Dims Element::integers() const {
  Dims values;
  for (const Element& item : items()) values.push_back(item.integer());
  return values;
}

std::span<const Element> Element::items() const {
  require(*this, is(Kind::array), "an array");
  return children;
}

std::span<const Element> Element::members() const {
  require(*this, is(Kind::object), "an object");
  return children;
}

const Element* Element::find(std::string_view name) const {
  for (const Element& member : members()) {
    if (member.key != name) continue;
    member.was_read = true;
    return &member;
  }
  absent_keys.emplace_back(name);
  return nullptr;
}

const Element& Element::operator[](std::string_view name) const {
  const Element* member = find(name);
  if (member == nullptr) reject(fmt::format("\"{}\" is missing", name));
  return *member;
}

void Element::require_all_read() const {
  for (const Element& member : members()) {
    if (member.was_read) continue;
    const std::set others(absent_keys.begin(), absent_keys.end());
    member.reject(fmt::format("\"{}\" has no meaning here{}{}", member.key,
                              others.empty() ? "" : "\n  other keys are ",
                              fmt::join(others, ", ")));
  }
}

void Element::require_format(std::string_view what, std::string_view format, int version) const {
  const Element* given = find("format");
  if (!given || given->text() != format) reject(fmt::format("this is not a {}", what));
  const Element& number = (*this)["version"];
  if (number.integer() != version)
    number.reject(fmt::format("this Ingot reads version {}", version));
}

void Element::reject(std::string_view message) const {
  throw PlacedError(fmt::format("line {}, column {}: {}", line, column, message));
}

void Element::blame(const std::function<void()>& action) const {
  try {
    action();
  } catch (const PlacedError&) {
    throw;
  } catch (const Error& error) {
    reject(error.what());
  }
}

Document parse(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return Assembler(from_utf16(bytes)).run();
  constexpr std::string_view utf8_mark = "\xef\xbb\xbf";
  return Assembler(bytes.substr(bytes.starts_with(utf8_mark) ? utf8_mark.size() : 0)).run();
}

void read_file(const std::string& path, const std::function<void(const Element& root)>& read) {
  const FileBytes file = map_file(path);
  try {
    read(parse(file.text()).root);
  } catch (const Error& problem) {
    fail("{}: {}", path, problem.what());
  }
}

}  // namespace ingot::json
