/* Start-up, the clock and semihosting, which are the same on every Cortex-M. */
#include "board.h"

extern uint32_t stack_limit[], stack_top[], zeroed_start[], zeroed_end[]; /* from firmware.ld */

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define CONFIGURATION_CONTROL REGISTER(0xe000ed14)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)

/* ---- Semihosting. ---- */

enum { OPEN = 1, CLOSE = 2, PRINT = 4, WRITE = 5, READ = 6, LENGTH = 12, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, SUCCEEDED = 0x20026, FAILED = 0x20023 };

static intptr_t host(intptr_t operation, uintptr_t argument) {
  register intptr_t r0 __asm__("r0") = operation;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static intptr_t host3(intptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
  const uintptr_t arguments[] = {a, b, c};
  return host(operation, (uintptr_t)arguments);
}

static int transfer(const char* name, int operation, uintptr_t data, size_t bytes) {
  size_t length = 0;
  while (name[length]) ++length;
  const int reads = operation == READ;
  const intptr_t file = host3(OPEN, (uintptr_t)name, reads ? FOR_READING : FOR_WRITING, length);
  if (file < 0) return 0;
  const int fits = !reads || (size_t)host3(LENGTH, file, 0, 0) == bytes;
  const int is_done = fits && host3(operation, file, data, bytes) == 0;
  return host3(CLOSE, file, 0, 0) == 0 && is_done;
}

int read_file(const char* name, void* to, size_t bytes) {
  return transfer(name, READ, (uintptr_t)to, bytes);
}

int write_file(const char* name, const void* from, size_t bytes) {
  return transfer(name, WRITE, (uintptr_t)from, bytes);
}

void print(const char* text) { host(PRINT, (uintptr_t)text); }

void print_number(const char* label, uint32_t number) {
  char text[12];
  char* digit = text + sizeof text;
  *--digit = 0;
  *--digit = '\n';
  do {
    uint32_t rest = 0; /* long division, since the smallest cores cannot divide */
    for (int bit = 0; bit < 32; ++bit) {
      rest = rest << 1 | number >> 31;
      number = number << 1 | (rest >= 10);
      if (rest >= 10) rest -= 10;
    }
    *--digit = (char)('0' + rest);
  } while (number);
  print(label);
  print(digit);
}

/* ---- Measuring. ---- */

enum { SYSTICK_PERIOD = 1 << 24, PAINT = 0x5a17c0de };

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

uintptr_t lowest_stack(void) {
  const volatile uint32_t* word = stack_limit;
  while (*word == PAINT) ++word;
  return (uintptr_t)word;
}

/* ---- Start-up. ---- */

void reset(void) {
  CONFIGURATION_CONTROL |= 1 << 3; /* UNALIGN_TRP: an unaligned access faults */
#ifdef __ARM_FP
  COPROCESSOR_ACCESS = 0xf << 20; /* switches on floating point, and Helium with it */
  __asm__ volatile("dsb\n isb" ::: "memory");
#endif
  for (volatile uint32_t* word = zeroed_start; word != zeroed_end; ++word) *word = 0;
  SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
  SYSTICK_VALUE = 0;
  SYSTICK_CONTROL = 7; /* on, with its interrupt, on the core's clock */
  host(EXIT, main() == 0 ? SUCCEEDED : FAILED);
}

static void fault(void) {
  print("error: the processor faulted\n");
  host(EXIT, FAILED);
}

typedef void (*handler)(void);
__attribute__((section(".vectors"), used)) static const handler vectors[16] = {
    (handler)stack_top, reset, fault, fault, [15] = systick};
