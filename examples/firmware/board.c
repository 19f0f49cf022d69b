/* Start-up and semihosting, which are the same on every core. */
#include "board.h"

#include "core.h"

extern uint32_t stack_limit[], zeroed_start[], zeroed_end[]; /* from firmware.ld */

enum { OPEN = 1, CLOSE = 2, PRINT = 4, WRITE = 5, READ = 6, LENGTH = 12, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, SUCCEEDED = 0x20026, FAILED = 0x20023 };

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

uintptr_t lowest_stack(void) {
  const volatile uint32_t* word = stack_limit;
  while (*word == PAINT) ++word;
  return (uintptr_t)word;
}

void start(void) {
  for (volatile uint32_t* word = zeroed_start; word != zeroed_end; ++word) *word = 0;
  host(EXIT, main() == 0 ? SUCCEEDED : FAILED);
}

void fault(void) {
  print("error: the processor faulted\n");
  host(EXIT, FAILED);
}
