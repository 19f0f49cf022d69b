// A small program that uses everything a plan can say, and the results that it must give.
//
// With n in 1..100, weights w[i] = 3i, and a state s that starts as all 7:
//   main(x, y):  a = x + w;  sum = a + (y + w)
//                3 times, as t: { 2 times, as u: s += sum + 10t + u;  then s += a }
//                total = s + w
//   rows():      the first n elements of a [(n + 2) / 3, 3] output are w + w
//   countdown(): s += w for as long as a counter that starts at 4 is above zero, 20 times at most
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/writer.h"
#include "aot/session/session.h"
#include "tests/loader/mock_cuda.h"

namespace ingot::sample {

constexpr int capacity = 100;
using Numbers = std::vector<int64_t>;

Program program(const std::vector<std::string>& targets);
/// For the build machine, sm_90 and OpenCL.
const BundleFile& bundle();

/// Makes each of two devices run all of the program.
Program on_two_devices(Program program);

Tensor tensor(const Numbers& values);
Numbers ramp(int length, int start);

/// Follows the state through calls of `main`.
struct Oracle {
  Numbers state = Numbers(capacity, 7);
  /// Gives `sum` and `total`.
  std::vector<Numbers> call(const Numbers& x, const Numbers& y);
};

/// Runs `main` on n elements, and checks both outputs.
void check_call(Session& session, Oracle& oracle, int n, ingot_memory memory = INGOT_HOST);
/// The checks that every back end must pass.
void check_backend(const SessionOptions& options);

/// A loop with no useful bound must stop on its flag.
void check_endless_loop(const std::string& target);

/// Whether a driver and a device for the back end are installed.
bool has_device(Backend backend);
/// The dials of the mock CUDA driver, at their defaults.
mock_cuda& fresh_cuda_mock();

/// The message of the `Error` that an action throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// A new folder, which is removed with all that it holds.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  std::vector<std::string> names() const;

 private:
  std::string path_;
};

}  // namespace ingot::sample

#define CHECK_MENTIONS(text, part)                        \
  do {                                                    \
    const std::string& whole = (text);                    \
    CHECK_MESSAGE(whole.find(part) != whole.npos, whole); \
  } while (false)
