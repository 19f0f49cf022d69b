/* Reset, the clock and the call to the debugger, on a 32-bit RISC-V core in machine mode. */
#include "board.h"
#include "core.h"

/* The debugger knows the breakpoint by the two no-ops around it, which must share its page. */
__attribute__((naked, aligned(16))) intptr_t host(intptr_t operation, uintptr_t argument) {
  __asm__(
      ".option push\n"
      ".option norvc\n"
      "   slli zero, zero, 0x1f\n"
      "   ebreak\n"
      "   srai zero, zero, 7\n"
      ".option pop\n"
      "   ret\n");
}

uint32_t ticks(void) {
  uint32_t cycles;
  __asm__ volatile("csrr %0, mcycle" : "=r"(cycles));
  return cycles;
}

/* Paints from the limit up to the stack pointer, without using any stack itself. */
__attribute__((naked)) uintptr_t paint_stack(void) {
  __asm__(
      "   la a0, stack_limit\n"
      "   li a1, %0\n"
      "1: sw a1, 0(a0)\n"
      "   addi a0, a0, 4\n"
      "   bne a0, sp, 1b\n"
      "   ret\n" ::"i"(PAINT));
}

__attribute__((naked, section(".vectors"))) void reset(void) {
  __asm__(
      "   la sp, stack_top\n"
      "   la t0, 1f\n"
      "   csrw mtvec, t0\n"
      "   tail start\n"
      "   .balign 4\n"
      "1: tail fault\n");
}
