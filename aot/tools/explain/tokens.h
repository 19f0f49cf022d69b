// Splits PTX into words and punctuation. Comments and preprocessor lines are dropped.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ingot::ptx {

struct Token {
  std::string_view text;  // empty at the end of the file
  int line = 0;
};

/// A cursor over a text that outlives it. A word keeps its dots, as in `ld.shared::cta.f32` and
/// `%tid.x`, unless it begins with one: `.reg.b32` is two tokens.
class Tokens {
 public:
  /// `name` is for messages. Throws `Error` for a stray byte, or a comment or string with no end.
  Tokens(std::string_view text, std::string name);

  const Token& peek(size_t ahead = 0) const;
  bool is_done() const { return peek().text.empty(); }
  /// Throws `Error` at the end of the file.
  std::string_view take();
  bool take_if(std::string_view text);
  /// Both throw `Error` if anything else comes next.
  void require(std::string_view text);
  std::string_view take_name();

  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  /// Throws `Error`, with the file and the line. By default, that is the next token's.
  [[noreturn]] void reject(std::string_view problem, int line = 0) const;
  /// The same, for when the next token is not what the grammar wants.
  [[noreturn]] void reject_next(std::string_view wanted) const;

 private:
  std::string name_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

/// An identifier or an opcode, rather than a number, a directive or punctuation.
bool is_name(std::string_view text);
bool is_number(std::string_view text);

}  // namespace ingot::ptx
