// Counts the places where a kernel reads an image.
#pragma once

#include "ingot_format.h"
#include "ir/kernel.h"

namespace ingot {

/// Each place counts once, however often it runs. It is gated if a position decides whether a
/// channel of it is used: it lies in one arm of a choice, or a select masks it afterwards.
ingot_format_image_reads count_image_reads(const Kernel& kernel);

}  // namespace ingot
