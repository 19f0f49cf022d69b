/* Starts a program under QEMU with no C library, and passes its message in and out. */
#include "guest.h"

static void run(char* message) {
  const guest_header* header = (const guest_header*)message;
  void* parts[guest_max_parts];
  for (int i = 0; i < guest_max_parts; ++i) parts[i] = message + header->offsets[i];
  guest_run(header, parts);
}

#ifdef BOARD_MEMORY /* A bare Cortex-M board, which reaches files through semihosting. */

enum { host_open = 1, host_write = 5, host_read = 6, host_exit = 0x18 };
enum { for_reading = 1, for_writing = 5, succeeded = 0x20026, failed = 0x20023 };

static long host(long operation, long argument) {
  register long first __asm__("r0") = operation;
  register long second __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(first) : "r"(second) : "memory");
  return first;
}

static long host3(long operation, long a, long b, long c) {
  const long arguments[] = {a, b, c};
  return host(operation, (long)arguments);
}

void _start(void) {
  *(volatile uint32_t*)0xe000ed88 = 0xf << 20; /* switches the floating-point unit on */
  const long input = host3(host_open, (long)"in", for_reading, 2);
  const long size = guest_capacity - host3(host_read, input, BOARD_MEMORY, guest_capacity);
  run((char*)BOARD_MEMORY);
  host3(host_write, host3(host_open, (long)"out", for_writing, 3), BOARD_MEMORY, size);
  host(host_exit, succeeded);
}

static void fault(void) { host(host_exit, failed); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))(BOARD_MEMORY + guest_capacity + (1 << 20)), _start, fault, fault};

#else /* A Linux process, on standard input and output. */

#ifdef __x86_64__

enum { call_read = 0, call_write = 1, call_exit = 60 };

static long system_call(long number, long a, char* b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

/* No call leads here, so the stack is not aligned as a function expects. */
__attribute__((force_align_arg_pointer)) void _start(void);

#else

#if defined(__aarch64__)
enum { call_read = 63, call_write = 64, call_exit = 93 };
#define REGISTER(n) __asm__("x" #n)
#define CALL_NUMBER REGISTER(8)
#define TRAP "svc 0"
#elif defined(__riscv)
enum { call_read = 63, call_write = 64, call_exit = 93 };
#define REGISTER(n) __asm__("a" #n)
#define CALL_NUMBER REGISTER(7)
#define TRAP "ecall"
#else
enum { call_read = 3, call_write = 4, call_exit = 1 };
#define REGISTER(n) __asm__("r" #n)
#define CALL_NUMBER REGISTER(7)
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

#endif

void _start(void) {
  static char message[guest_capacity] __attribute__((aligned(4096)));
  const long size = system_call(call_read, 0, message, guest_capacity);
  run(message);
  system_call(call_write, 1, message, size);
  system_call(call_exit, 0, 0, 0);
}

#endif
