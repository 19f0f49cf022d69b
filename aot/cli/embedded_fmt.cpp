// Debian ships {fmt} only as a shared library. Using its out-of-line functions here, in header-only
// mode, defines them, so that the linker drops the library and the tool can be copied elsewhere.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace ingot {

[[gnu::used]] std::string (*const embedded_vformat)(fmt::string_view,
                                                    fmt::format_args) = fmt::vformat;
[[gnu::used]] void (*const embedded_vprint)(fmt::string_view, fmt::format_args) = fmt::vprint;
[[gnu::used]] void (*const embedded_vprint_to)(std::FILE*, fmt::string_view,
                                               fmt::format_args) = fmt::vprint;

}  // namespace ingot
