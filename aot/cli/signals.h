// A crash is Ingot's bug, and ends the process as any other bug does.
#pragma once

namespace ingot {

/// From now on a fatal signal on any thread, a stack overflow included, prints a message and exits
/// with code 70. Nothing is unwound, so an `OutputFile` that is not yet committed never appears.
void report_fatal_signals();

}  // namespace ingot
