// Markup that is safe by construction: a string gets into it only by being escaped.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace ingot {

class Html {
 public:
  Html() = default;

  /// Fills in a pattern, which must be a literal. `Html` and numbers go in as they are, and strings
  /// as text, which is as safe in a quoted attribute as between tags.
  template <size_t size, class... Arguments>
  explicit Html(const char (&pattern)[size], const Arguments&... arguments)
      : markup_(fmt::format(fmt::runtime(pattern), prepare(arguments)...)) {}

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  static const std::string& prepare(const Html& html) { return html.markup_; }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  static Number prepare(Number number) {
    return number;
  }

  static std::string prepare(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
      const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
      escaped += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
    }
    return escaped;
  }

  std::string markup_;
};

}  // namespace ingot
