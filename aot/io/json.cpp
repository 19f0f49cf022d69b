#include "aot/io/json.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace ingot::json {
namespace {

using Kind = Element::Kind;

constexpr size_t deepest_nesting = 256;

void append_utf8(std::string& text, uint32_t code) {
  const int continuations =
      (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  const uint32_t lead = continuations == 0 ? 0 : 0xff80U >> continuations;
  text += static_cast<char>(lead | (code >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) fail("the file is UTF-16, but ends in the middle of a character");
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(text, code);
  }
  return text;
}

/// UTF-8 without a byte order mark, in which every line ends with one line feed.
std::string normalize(std::string_view bytes) {
  const auto is_zero = [&](size_t at) { return at < bytes.size() && bytes[at] == 0; };
  if ((is_zero(0) && is_zero(1)) || (is_zero(2) && is_zero(3)))
    fail("the file is UTF-32; save it as UTF-8");
  const bool big_endian = bytes.starts_with("\xfe\xff") || is_zero(0);
  const bool little_endian = bytes.starts_with("\xff\xfe") || is_zero(1);
  const std::string decoded =
      big_endian || little_endian ? from_utf16(bytes, big_endian) : std::string(bytes);
  std::string text;
  for (size_t i = decoded.starts_with("\xef\xbb\xbf") ? 3 : 0; i < decoded.size(); ++i) {
    if (decoded[i] == '\n' && i > 0 && decoded[i - 1] == '\r') continue;
    text += decoded[i] == '\r' ? '\n' : decoded[i];
  }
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
      place_.reject("not valid JSON: a NUL character");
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
    // The message begins with a place of its own, whose column counts bytes.
    const std::string_view message = error.what();
    const size_t dash = message.find(" - ");
    const size_t start = dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2;
    place_.reject(fmt::format("not valid JSON: {}", message.substr(start, 200)));
  }

 private:
  struct Open {
    Element element;
    std::string key;
    std::set<std::string> keys;
  };

  void advance(size_t to) {
    for (; placed_ < to; ++placed_) {
      if (text_[placed_] == '\n') {
        ++place_.line;
        place_.column = 1;
      } else if ((text_[placed_] & 0xc0) != 0x80) {
        ++place_.column;
      }
    }
  }

  /// An element at the token that has just been read.
  Element begin(Kind kind) {
    size_t start = text_.find_first_not_of(" \t\n,:", placed_);
    while (text_[start] == '/') {
      start = text_[start + 1] == '/' ? text_.find('\n', start) : text_.find("*/", start + 2) + 2;
      start = text_.find_first_not_of(" \t\n,:", start);
    }
    advance(start);
    Element element{kind, place_.line, place_.column};
    // The parser looks one character beyond a number.
    const bool is_number = element.is_number();
    advance(is_number ? std::min(text_.find_first_not_of("+-.0123456789Ee", start), read_) : read_);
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
  return nullptr;
}

const Element& Element::operator[](std::string_view name) const {
  const Element* member = find(name);
  if (member == nullptr) reject(fmt::format("\"{}\" is missing", name));
  return *member;
}

void Element::require_all_read() const {
  for (const Element& member : members()) {
    if (!member.was_read) member.reject(fmt::format("\"{}\" has no meaning here", member.key));
  }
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

Document parse(std::string_view bytes) { return Assembler(normalize(bytes)).run(); }

}  // namespace ingot::json
