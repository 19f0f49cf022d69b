#include "aot/cli/signals.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <new>
#include <string_view>
#include <tuple>

namespace ingot {
namespace {

struct FatalSignal {
  int number;
  std::string_view description;
};

constexpr std::array<FatalSignal, 6> fatal_signals{
    {{SIGSEGV, "SIGSEGV (a bad address, or a stack overflow)"},
     {SIGBUS, "SIGBUS (a bad address, or a mapped file that was cut short)"},
     {SIGILL, "SIGILL (an illegal instruction)"},
     {SIGFPE, "SIGFPE (an arithmetic fault)"},
     {SIGTRAP, "SIGTRAP (a trap)"},
     {SIGABRT, "SIGABRT (a failed internal check)"}}};

void say(std::string_view text) { std::ignore = write(STDERR_FILENO, text.data(), text.size()); }

/// The heap and any lock may be broken, so this makes only system calls.
void report_and_exit(int number) {
  static std::atomic_flag reported;
  while (reported.test_and_set()) pause();  // another thread is about to end the process
  say("error: stopped by ");
  for (const FatalSignal& signal : fatal_signals) {
    if (signal.number == number) say(signal.description);
  }
  say("\n  this is a bug in Ingot, not in your model\n");
  _exit(EX_SOFTWARE);
}

/// Where the handler runs, since the thread's own stack may be full.
class SignalStack {
 public:
  SignalStack() {
    const stack_t stack{.ss_sp = memory_.get(), .ss_flags = 0, .ss_size = sizeof(Memory)};
    if (memory_) sigaltstack(&stack, nullptr);
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack() {
    const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
    sigaltstack(&none, nullptr);
  }

 private:
  using Memory = std::array<std::byte, 128 << 10>;
  std::unique_ptr<Memory> memory_{new (std::nothrow) Memory};
};

struct ThreadStart {
  void* (*function)(void*);
  void* argument;
};

void* start_with_signal_stack(void* owned) {
  const ThreadStart start = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(owned));
  const SignalStack stack;
  return start.function(start.argument);
}

}  // namespace

void report_fatal_signals() {
  static const SignalStack stack;
  struct sigaction action{};
  action.sa_handler = report_and_exit;
  action.sa_flags = SA_ONSTACK;
  sigfillset(&action.sa_mask);
  for (const FatalSignal& signal : fatal_signals) sigaction(signal.number, &action, nullptr);
}

}  // namespace ingot

/// A new thread inherits no signal stack. This stands in front of the C library's function, so that
/// each thread gets one, whichever library starts it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those names are reserved
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*function)(void*), void* argument) noexcept {
  static const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  auto* start = new (std::nothrow) ingot::ThreadStart{function, argument};
  if (start == nullptr) return EAGAIN;
  const int problem = create(thread, attributes, ingot::start_with_signal_stack, start);
  if (problem != 0) delete start;
  return problem;
}
