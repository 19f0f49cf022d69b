/* Runs one kernel under QEMU's user mode, with no C library. Standard input is a header, the code
 * and the buffers; all of it goes back to standard output afterwards. */
#include <stdint.h>

enum { max_buffers = 8 };

typedef void (*kernel)(void* const*, const int32_t*, uint32_t, uint32_t, void*);

static union {
  struct {
    uint32_t entry;
    uint32_t tiles;
    int32_t counter;
    uint32_t buffers[max_buffers];
  } header;
  char bytes[32 << 20];
} message __attribute__((aligned(4096)));

#if defined(__aarch64__)
enum { call_read = 63, call_write = 64, call_exit = 93 };
#define REGISTER(n) __asm__("x" #n)
#define CALL_NUMBER REGISTER(8)
#define TRAP "svc 0"
#endif

static long system_call(long number, long a, char* b, long c) {
  register long which CALL_NUMBER = number;
  register long first REGISTER(0) = a;
  register char* second REGISTER(1) = b;
  register long third REGISTER(2) = c;
  __asm__ volatile(TRAP : "+r"(first) : "r"(which), "r"(second), "r"(third) : "memory");
  return first;
}

void _start(void) {
  const long size = system_call(call_read, 0, message.bytes, sizeof message);
  void* arguments[max_buffers];
  for (int i = 0; i < max_buffers; ++i) arguments[i] = message.bytes + message.header.buffers[i];
  ((kernel)(message.bytes + message.header.entry))(arguments, &message.header.counter, 0,
                                                   message.header.tiles, 0);
  system_call(call_write, 1, message.bytes, size);
  system_call(call_exit, 0, 0, 0);
}
