/* The few things that the core needs from a C library, written so that no compiler turns them
 * into calls, even for a processor without a divide instruction. */
#include <stdarg.h>

#include "loader/core/core.h"

INGOT_OUTLINED void ingot_copy(void* to, const void* from, size_t bytes) {
  volatile uint8_t* target = to; /* or the loop may become a call to memcpy */
  for (size_t i = 0; i < bytes; ++i) target[i] = from ? ((const uint8_t*)from)[i] : 0;
}

INGOT_OUTLINED size_t ingot_divide(size_t dividend, size_t divisor, size_t* remainder) {
  size_t quotient = 0;
  for (int shift = (int)sizeof(size_t) * 8 - 1; shift >= 0; --shift) {
    if (dividend >> shift >= divisor) {
      dividend -= divisor << shift;
      quotient |= (size_t)1 << shift;
    }
  }
  *remainder = dividend;
  return quotient;
}

INGOT_OUTLINED ingot_status ingot_fail_from_list(ingot_error* error, ingot_status status,
                                                 uint32_t position, const char* list,
                                                 size_t bytes) {
  if (error) {
    size_t length = 0;
    for (; bytes && length < sizeof error->message - 1; --bytes, ++list) {
      if (!position) error->message[length++] = *list;
      position -= !*list;
    }
    error->message[length] = 0;
    error->status = status;
  }
  return status;
}

#ifdef INGOT_BRIEF_ERRORS

INGOT_OUTLINED ingot_status ingot_fail_briefly(ingot_error* error, ingot_status status) {
  static const char list[] =
      "\0bad argument\0\0damaged bundle\0newer bundle\0bad signature\0no variant runs here\0"
      "too little memory";
  return ingot_fail_from_list(error, status, status, list, sizeof list);
}

#else

static void append(ingot_error* error, const char* format, va_list values) {
  char* out = error->message;
  const char* last = out + sizeof error->message - 1;
  while (*out) ++out;
  for (; *format; ++format) {
    char digits[24];
    char* start = digits + sizeof digits - 1;
    *start = 0;
    const char* piece = start - 1;
    if (*format != '%') {
      start[-1] = *format;
    } else if (*++format == 's') {
      piece = va_arg(values, const char*);
    } else {
      size_t number = *format == 'z' ? va_arg(values, size_t) : va_arg(values, uint32_t);
      do {
        size_t digit;
        number = ingot_divide(number, 10, &digit);
        *--start = (char)('0' + digit);
      } while (number);
      piece = start;
    }
    while (*piece && out < last) *out++ = *piece++;
  }
  *out = 0;
}

ingot_status ingot_fail(ingot_error* error, ingot_status status, const char* format, ...) {
  if (error) {
    va_list values;
    va_start(values, format);
    error->status = status;
    error->message[0] = 0;
    append(error, format, values);
    va_end(values);
  }
  return status;
}

void ingot_explain(ingot_error* error, const char* format, ...) {
  if (error) {
    va_list values;
    va_start(values, format);
    append(error, format, values);
    va_end(values);
  }
}

#endif

#define PRIME_1 0x9e3779b1u
#define PRIME_2 0x85ebca77u
#define PRIME_3 0xc2b2ae3du
#define PRIME_4 0x27d4eb2fu
#define PRIME_5 0x165667b1u
#define ROTATE(x, bits) ((x) << (bits) | (x) >> (32 - (bits)))
#define WORD(p) ((p)[0] | (uint32_t)(p)[1] << 8 | (uint32_t)(p)[2] << 16 | (uint32_t)(p)[3] << 24)

/* Vector multiplies have a longer latency, which doubles the time: keep each lane in a register. */
#if defined(__GNUC__)
#define KEEP_SCALAR(x) __asm__("" : "+r"(x))
#else
#define KEEP_SCALAR(x) (void)0
#endif

#define MIX(lane, p)                     \
  do {                                   \
    (lane) += WORD(p) * PRIME_2;         \
    (lane) = ROTATE(lane, 13) * PRIME_1; \
    KEEP_SCALAR(lane);                   \
  } while (0)

/* XXH32. Every step is one-to-one, so a flipped bit always changes the result. */
uint32_t ingot_checksum(const uint8_t* bytes, size_t size) {
  const uint8_t* end = bytes + size;
  uint32_t hash = PRIME_5;
  if (size >= 16) {
    uint32_t a = PRIME_1 + PRIME_2, b = PRIME_2, c = 0, d = 0 - PRIME_1;
    for (; end - bytes >= 16; bytes += 16) {
      MIX(a, bytes);
      MIX(b, bytes + 4);
      MIX(c, bytes + 8);
      MIX(d, bytes + 12);
    }
    hash = ROTATE(a, 1) + ROTATE(b, 7) + ROTATE(c, 12) + ROTATE(d, 18);
  }
  hash += (uint32_t)size;
  for (; end - bytes >= 4; bytes += 4) {
    hash += WORD(bytes) * PRIME_3;
    hash = ROTATE(hash, 17) * PRIME_4;
  }
  for (; bytes < end; ++bytes) {
    hash += *bytes * PRIME_5;
    hash = ROTATE(hash, 11) * PRIME_1;
  }
  hash = (hash ^ hash >> 15) * PRIME_2;
  hash = (hash ^ hash >> 13) * PRIME_3;
  return hash ^ hash >> 16;
}
