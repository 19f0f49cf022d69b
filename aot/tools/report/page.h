// The frame of a report: its head, and how it looks in a light or a dark browser.
#pragma once

#include <string>

#include "aot/io/html.h"

namespace ingot {

std::string whole_page(const std::string& title, const Html& body);

}  // namespace ingot
