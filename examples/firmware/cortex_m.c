/* Reset, the clock and the call to the debugger, on any Cortex-M. */
#include "board.h"
#include "core.h"

extern uint32_t stack_top[]; /* from firmware.ld */

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define CONFIGURATION_CONTROL REGISTER(0xe000ed14)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)

intptr_t host(intptr_t operation, uintptr_t argument) {
  register intptr_t r0 __asm__("r0") = operation;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

enum { SYSTICK_PERIOD = 1 << 24 };

static volatile uint32_t periods;

static void systick(void) { ++periods; }

uint32_t ticks(void) {
  uint32_t before, value;
  do {
    before = periods;
    value = SYSTICK_VALUE;
  } while (before != periods);
  return before * SYSTICK_PERIOD + (SYSTICK_PERIOD - value) % SYSTICK_PERIOD;
}

/* Paints from the limit up to the stack pointer, without using any stack itself. */
__attribute__((naked)) uintptr_t paint_stack(void) {
  __asm__(
      "   ldr r0, =stack_limit\n"
      "   ldr r1, =%c0\n"
      "1: stm r0!, {r1}\n"
      "   cmp r0, sp\n"
      "   bne 1b\n"
      "   bx lr\n" ::"i"(PAINT));
}

void reset(void) {
  CONFIGURATION_CONTROL |= 1 << 3; /* UNALIGN_TRP: an unaligned access faults */
#ifdef __ARM_FP
  COPROCESSOR_ACCESS = 0xf << 20; /* switches on floating point, and Helium with it */
  __asm__ volatile("dsb\n isb" ::: "memory");
#endif
  SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
  SYSTICK_VALUE = 0;
  SYSTICK_CONTROL = 7; /* on, with its interrupt, on the core's clock */
  start();
}

typedef void (*handler)(void);
__attribute__((section(".vectors"), used)) static const handler vectors[16] = {
    (handler)stack_top, reset, fault, fault, [15] = systick};
