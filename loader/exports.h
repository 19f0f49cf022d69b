/* Comes before ingot.c in the shared library, where all else is hidden. */
#define _GNU_SOURCE
#pragma GCC visibility push(default)
#include "ingot.h"
#pragma GCC visibility pop
