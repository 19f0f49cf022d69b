#include "aot/tools/explain/tokens.h"

#include <algorithm>
#include <cctype>

#include "aot/bundle/notes.h"
#include "ir/error.h"

namespace ingot::ptx {
namespace {

constexpr size_t no_end = std::string_view::npos;

bool is_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_' || letter == '$';
}

size_t word_length(std::string_view text) {
  size_t length = 1;
  while (length < text.size()) {
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (is_letter(text[length]) || (text[length] == '.' && text[0] != '.')) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

size_t string_length(std::string_view text) {
  for (size_t i = 1; i < text.size() && text[i] != '\n'; ++i) {
    if (text[i] == '"') return i + 1;
    if (text[i] == '\\') ++i;
  }
  return no_end;
}

/// Of the space or comment that the text begins with.
size_t gap_length(std::string_view text) {
  if (text.starts_with("//") || text[0] == '#') return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) {
    const size_t end = text.find("*/", 2);
    return end == no_end ? no_end : end + 2;
  }
  return std::isspace(static_cast<unsigned char>(text[0])) ? 1 : 0;
}

}  // namespace

bool is_name(std::string_view text) {
  return !text.empty() && !is_number(text) && (is_letter(text[0]) || text[0] == '%');
}

bool is_number(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0]));
}

Tokens::Tokens(std::string_view text, std::string name) : name_(std::move(name)) {
  while (text.ends_with('\0')) text.remove_suffix(1);  // as a driver is given it
  int line = 1;
  while (!text.empty()) {
    size_t length = gap_length(text);
    if (length == no_end) reject("this comment has no end", line);
    if (length == 0) {
      const auto first = static_cast<unsigned char>(text[0]);
      if (!std::isgraph(first)) reject(fmt::format("PTX has no byte 0x{:02x}", first), line);
      const bool is_word = is_letter(text[0]) || first == '%' || first == '.';
      length = first == '"' ? string_length(text) : is_word ? word_length(text) : 1;
      if (length == no_end) reject("this string has no end", line);
      tokens_.push_back({text.substr(0, length), line});
    }
    line += static_cast<int>(std::ranges::count(text.substr(0, length), '\n'));
    text.remove_prefix(length);
  }
  tokens_.push_back({"", tokens_.empty() ? 1 : tokens_.back().line});
}

const Token& Tokens::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

std::string_view Tokens::take() {
  if (is_done()) reject("the file ends in the middle of a statement");
  return tokens_[position_++].text;
}

bool Tokens::take_if(std::string_view text) {
  if (peek().text != text) return false;
  ++position_;
  return true;
}

void Tokens::require(std::string_view text) {
  if (!take_if(text)) reject_next(fmt::format("'{}'", text));
}

std::string_view Tokens::take_name() {
  if (!is_name(peek().text)) reject_next("a name");
  return take();
}

void Tokens::reject(std::string_view problem, int line) const {
  fail("{}:{}: {}", name_, line != 0 ? line : peek().line, problem);
}

void Tokens::reject_next(std::string_view wanted) const {
  if (is_done()) reject(fmt::format("expected {} before the end of the file", wanted));
  reject(fmt::format("expected {} before '{:.40}'", wanted, printable(peek().text)));
}

}  // namespace ingot::ptx
