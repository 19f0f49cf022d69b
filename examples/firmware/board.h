/* What the program needs from a board. Files and text go to the debugger or to QEMU. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

/* Is called after reset, and returns 0 for success. */
int main(void);

void print(const char* text);
void print_number(const char* label, uint32_t number);

/* Both return whether they moved all the bytes. A file that is read must have no more. */
int read_file(const char* name, void* to, size_t bytes);
int write_file(const char* name, const void* from, size_t bytes);

/* Counts the core's clock from reset. */
uint32_t ticks(void);

/* Marks the unused stack, and gives the stack pointer of its caller. */
uintptr_t paint_stack(void);
/* The lowest address that the stack has reached since then. */
uintptr_t lowest_stack(void);

#endif
