// Runs doctest's cases. Standard output gets a result for each in the Test Anything Protocol, from
// which Meson makes its reports; all other output goes to standard error.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <utility>

#include "tests/skip.h"

namespace {

std::set<std::string>& skips_of_this_case() {
  static std::set<std::string> skips;
  return skips;
}

class TapListener final : public doctest::IReporter {
 public:
  explicit TapListener(const doctest::ContextOptions& /*options*/) : results_(dup(STDOUT_FILENO)) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }

  void test_case_start(const doctest::TestCaseData& test) override { name_ = test.m_name; }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    const std::set<std::string> skips = std::exchange(skips_of_this_case(), {});
    for (std::string reason : skips) {
      std::ranges::replace(reason, '\n', ' ');
      print("ok", " # SKIP " + reason);
    }
    if (!stats.testCaseSuccess) {
      print("not ok");
    } else if (skips.empty() || stats.numAssertsCurrentTest > 0) {
      print("ok");
    }
  }

  void test_run_end(const doctest::TestRunStats& /*stats*/) override {
    dprintf(results_, "1..%d\n", count_);
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*problem*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*filtered_out*/) override {}

 private:
  void print(const char* result, const std::string& directive = "") {
    dprintf(results_, "%s %d %s%s\n", result, ++count_, name_.c_str(), directive.c_str());
  }

  int results_;
  std::string name_;
  int count_ = 0;
};

}  // namespace

void ingot::skip(const std::string& what_and_why) { skips_of_this_case().insert(what_and_why); }

int main(int count, char** arguments) {
  doctest::registerReporter<TapListener>("tap", 0, false);
  doctest::Context context(count, arguments);
  return context.run();
}
