#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "aot/tools/inspect/inspect.h"
#include "ir/error.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

/// An aligned copy with no room to spare, so that a sanitizer sees any read past its end.
class Copy {
 public:
  explicit Copy(std::span<const std::byte> bytes) : bytes_(bytes.begin(), bytes.end()) {}
  void flip(size_t bit) { bytes_[bit / 8] ^= std::byte{1} << bit % 8; }
  ingot_status open(const ingot_options& options = {}) {
    return ingot_bundle_open(&opened_, bytes_.data(), bytes_.size(), &options, nullptr);
  }

 private:
  std::vector<std::byte> bytes_;
  ingot_bundle opened_{};
};

/// The first example key of RFC 8032, which is public knowledge.
constexpr PublicKey example_public_key{
    0xd7, 0x5a, 0x98, 0x01, 0x82, 0xb1, 0x0a, 0xb7, 0xd5, 0x4b, 0xfe, 0xd3, 0xc9, 0x64, 0x07, 0x3a,
    0x0e, 0xe1, 0x72, 0xf3, 0xda, 0xa6, 0x23, 0x25, 0xaf, 0x02, 0x1a, 0x68, 0xf7, 0x07, 0x51, 0x1a};

BundleFile sign(const BundleFile& file) {
  const Folder folder;
  write_file(folder / "key.pem",
             fmt::format("-----BEGIN {0}-----\r\n{1}\r\n-----END {0}-----\r\n", "PRIVATE KEY",
                         "MC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g"));
  CHECK(sign_bundle(file, folder / "key.pem", folder / "signed") == example_public_key);
  return BundleFile(folder / "signed");
}

int count_sections(const BundleFile& file, int kind) {
  return std::ranges::count(file.sections(), kind, &ingot_format_section::kind);
}

TEST_CASE("every flipped bit and every truncation is refused") {
  const Program small = program({"cpu"});
  for (const BundleFile& file :
       {sign(make_bundle(small)), make_bundle(small, {.compression = 3})}) {
    Copy copy(file.bytes());
    REQUIRE(copy.open() == INGOT_OK);
    int accepted = 0;
    for (size_t bit = 0; bit < file.bytes().size() * 8; ++bit) {
      copy.flip(bit);
      accepted += copy.open() == INGOT_OK;
      copy.flip(bit);
    }
    for (size_t size = 0; size < file.bytes().size(); ++size) {
      accepted += Copy(file.bytes().first(size)).open() == INGOT_OK;
    }
    CHECK(accepted == 0);
  }
}

TEST_CASE("without checksums, a launch that reaches outside its space is still refused") {
  const auto arguments = bundle().table<ingot_format_argument>(INGOT_TABLE_ARGUMENTS);
  for (const ingot_format_argument& argument : arguments) {
    Copy copy(bundle().bytes());
    copy.flip((reinterpret_cast<const std::byte*>(&argument) - bundle().bytes().data()) * 8 + 20);
    CHECK(copy.open({.flags = INGOT_SKIP_CHECKSUMS}) == INGOT_ERROR_DAMAGED);
  }
}

TEST_CASE("with a public key, only what its owner has signed is opened") {
  const BundleFile plain = make_bundle(program({"cpu"}));
  const BundleFile file = sign(plain);
  CHECK(std::ranges::equal(sign(file).bytes(), file.bytes()));
  Session session(file, {.public_key = example_public_key});
  Oracle oracle;
  check_call(session, oracle, 10);

  PublicKey key = example_public_key;
  const ingot_options options{
      .flags = INGOT_SKIP_CHECKSUMS, .verify = ingot_ed25519_verify, .user = key.data()};
  CHECK(Copy(plain.bytes()).open(options) == INGOT_ERROR_SIGNATURE);
  for (const ingot_format_section& section : file.sections()) {
    Copy changed(file.bytes());
    changed.flip(section.offset * 8);
    CHECK(changed.open(options) == INGOT_ERROR_SIGNATURE);
  }
  key[0] ^= 1;
  CHECK(Copy(file.bytes()).open(options) == INGOT_ERROR_SIGNATURE);
}

TEST_CASE("a bad file is named with its cause") {
  const Folder folder;
  const std::string path = folder / "model.bundle";
  const auto problem = [&](std::string_view contents) {
    write_file(path, contents);
    const std::string message = error_of([&] { const Session session(path); });
    CHECK(message == error_of([&] { const BundleFile file(path); }));
    return message;
  };
  CHECK_MENTIONS(error_of([&] { const Session session(path); }), "model.bundle: No such file");
  std::string good(reinterpret_cast<const char*>(bundle().bytes().data()), bundle().bytes().size());
  CHECK_MENTIONS(problem(""), "empty");
  CHECK_MENTIONS(problem(std::string(100, 'x')), "not an Ingot bundle");
  CHECK_MENTIONS(problem(good.substr(0, 1000)), "truncated bundle: 1000 of");
  good.back() ^= 1;
  CHECK_MENTIONS(problem(good), "damaged bundle: bad checksum");
  good[8] = 2;
  CHECK_MENTIONS(problem(good), "format 2");
  write_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:0");
  CHECK_MENTIONS(error_of([&] { const Session session(path); }), "Git LFS");
  CHECK_MENTIONS(error_of([&] { const BundleFile file(path); }), "Git LFS");
}

TEST_CASE("the same program gives the same bytes, with equal constants stored once") {
  const BundleFile again = make_bundle(program({"cpu", "ptx:sm_90", "opencl"}));
  CHECK(std::ranges::equal(again.bytes(), bundle().bytes()));
  CHECK(count_sections(again, INGOT_SECTION_CONSTANTS) == 4);  // one of each variant's, one shared
  uint64_t stored = 0;
  for (const ingot_format_section& section : again.sections()) {
    if (section.kind == INGOT_SECTION_CONSTANTS) stored += section.bytes;
  }
  CHECK(stored == 3 * 20 + 400);
}

TEST_CASE("compressed and stripped bundles are smaller, and run") {
  const Program small = program({"cpu"});
  for (const WriteOptions& options :
       {WriteOptions{.compression = 9}, WriteOptions{.strip = true}}) {
    const BundleFile file = make_bundle(small, options);
    CHECK(file.bytes().size() < make_bundle(small).bytes().size());
    Session session(file);
    Oracle oracle;
    check_call(session, oracle, 100);
    CHECK_MENTIONS(inspect_as_json(file), "\"kernel_count\": 11");
  }
  const BundleFile file = make_bundle(small, {.compression = 1});
  ingot_model model;
  ingot_error error;
  CHECK(ingot_load_memory(&model, file.bytes().data(), file.bytes().size(), nullptr, &error));
  CHECK_MENTIONS(error.message, "options.decompress");
}

TEST_CASE("a failed or killed write leaves the old file whole") {
  const Folder folder;
  const std::string path = folder / "model.bundle";
  const Program small = program({"cpu"});
  write_file(path, "old");
  const auto with_little_room = [&](const std::function<void()>& action) {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit limit{2000, 2000};
      setrlimit(RLIMIT_FSIZE, &limit);
      _exit(error_of(action).starts_with("cannot write") ? 1 : 0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  };
  SUBCASE("over budget") {
    CHECK_MENTIONS(
        error_of([&] { write_bundle(small, path, {.budgets = {{"arena_bytes", 1023}}}); }),
        "arena_bytes is 1024, above its budget of 1023");
    CHECK_MENTIONS(error_of([&] { write_bundle(small, path, {.budgets = {{"arena", 1}}}); }),
                   "unknown budget 'arena'");
  }
  SUBCASE("out of room") {
    const int status = with_little_room([&] {
      (void)std::signal(SIGXFSZ, SIG_IGN);
      write_bundle(small, path);
    });
    CHECK(WEXITSTATUS(status) == 1);
  }
  SUBCASE("killed") {
    const int status = with_little_room([&] {
      (void)std::signal(SIGXFSZ, [](int) { (void)std::raise(SIGKILL); });
      write_bundle(small, path);
    });
    CHECK(WTERMSIG(status) == SIGKILL);
  }
  CHECK(map_file(path).text() == "old");
  write_bundle(small, path, {.budgets = {{"arena_bytes", 1024}}});
  CHECK(BundleFile(path).bundle().entry_count == 3);
}

TEST_CASE("inspect shows shapes, memory and launches, and extracts code") {
  const std::string text = inspect_as_text(bundle());
  for (const char* part :
       {"i32[((n + 2) / 3), 3]", "1..100", "1024 B of arena", "100 tiles, 6 trips",
        "grid 4x1x1, block 32x1x1", "cat,dog", "node \"one\"\\x0a"}) {
    CHECK_MENTIONS(text, part);
  }
  const Folder folder;
  extract_code(make_bundle(program({"cpu:x86-64-v2", "ptx:sm_80", "opencl"}), {.compression = 1}),
               folder / "");
  CHECK(folder.names() == std::vector<std::string>{"cpu-x86-64-v2.bin", "cpu-x86-64-v2.map",
                                                   "opencl.cl", "ptx-sm_80.ptx"});
  CHECK_MENTIONS(std::string(map_file(folder / "ptx-sm_80.ptx").text()), ".entry k_add");
}

}  // namespace
}  // namespace ingot::sample
