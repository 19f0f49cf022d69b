/* What passes between board.c and the file for the core: cortex_m.c or riscv.c. */
#ifndef CORE_H
#define CORE_H

#include <stdint.h>

enum { PAINT = 0x5a17c0de }; /* fills the unused stack */

/* The core's file calls these: the first once there is a stack, and the second on any fault. */
void start(void);
void fault(void);

/* Asks the debugger, or QEMU, for a semihosting operation. */
intptr_t host(intptr_t operation, uintptr_t argument);

#endif
