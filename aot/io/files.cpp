#include "aot/io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  operator int() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_to_read() { fail("{}", std::strerror(errno)); }

FileBytes map_descriptor(int descriptor, size_t size) {
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) fail_to_read();
  return {{static_cast<const std::byte*>(memory), size},
          std::shared_ptr<void>(memory, [size](void* start) { munmap(start, size); })};
}

FileBytes read_pipe(const std::string& path) {
  const Descriptor pipe(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (pipe < 0) fail_to_read();
  OutputFile copy;
  std::array<std::byte, 1 << 16> buffer;
  while (const ssize_t count = read(pipe, buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) fail_to_read();
    if (count > 0) copy.append(std::span(buffer).first(count));
  }
  return copy.map();
}

/// Calls `create` with hidden names beside the destination until one is new.
template <class Create>
std::string create_beside(const fs::path& destination, Create create) {
  for (int attempt = 0;; ++attempt) {
    std::string name = destination.parent_path() / fmt::format(".ingot-{}-{}", getpid(), attempt);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return "";
  }
}

std::string name_of(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

FileBytes map_as_it_is(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (file < 0 || fstat(file, &facts) != 0) fail_to_read();
  if (S_ISDIR(facts.st_mode)) fail("this is a folder, not a file");
  if (!S_ISREG(facts.st_mode)) fail("this is not a regular file");
  return map_descriptor(file, facts.st_size);
}

FileBytes map_regular_file(const std::string& path) {
  FileBytes contents = map_as_it_is(path);
  if (contents.text().starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the file itself\n  fetch the file with `git lfs pull`");
  }
  return contents;
}

FileBytes map_file(const std::string& path) {
  try {
    std::error_code ignored;
    return fs::is_fifo(path, ignored) ? read_pipe(path) : map_regular_file(path);
  } catch (const Error& problem) {
    fail("{}: {}", path, problem.what());
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  struct stat facts{};
  const bool exists = stat(path_.c_str(), &facts) == 0;
  if (exists && S_ISDIR(facts.st_mode)) fail("cannot write {}: it is a folder", path_);
  if (path_.empty() || (exists && !S_ISREG(facts.st_mode))) {
    descriptor_ = memfd_create("ingot", MFD_CLOEXEC);
  } else {
    std::error_code problem;
    const fs::path destination = fs::weakly_canonical(fs::absolute(path_), problem);
    if (problem) fail("cannot write {}: {}", path_, problem.message());
    destination_ = destination;
    descriptor_ = open(destination.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    // Giving the data a name later takes /proc, which a sandbox may lack.
    if (descriptor_ < 0 || access(name_of(descriptor_).c_str(), F_OK) != 0) {
      if (descriptor_ >= 0) close(descriptor_);
      temporary_ = create_beside(destination, [&](const char* name) {
        descriptor_ = open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
        return descriptor_ >= 0;
      });
    }
  }
  if (descriptor_ < 0) fail_to_write();
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::fail_to_write() const {
  fail("cannot write {}: {}", path_.empty() ? "to memory" : path_, std::strerror(errno));
}

void OutputFile::write_at(uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write();
    offset += count;
    bytes = bytes.subspan(count);
    size_ = std::max(size_, offset);
  }
}

FileBytes OutputFile::map() const { return map_descriptor(descriptor_, size_); }

void OutputFile::commit() {
  if (destination_.empty()) {  // a device or a pipe, which must not be replaced
    const FileBytes contents = map();
    const Descriptor stream(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream < 0) fail_to_write();
    for (auto rest = contents.bytes; !rest.empty();) {
      const ssize_t count = write(stream, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) fail_to_write();
      if (count > 0) rest = rest.subspan(count);
    }
    return;
  }
  // Some file systems report a full disk only now.
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail_to_write();
  if (temporary_.empty()) {
    temporary_ = create_beside(destination_, [&](const char* name) {
      return linkat(AT_FDCWD, name_of(descriptor_).c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (temporary_.empty() || rename(temporary_.c_str(), destination_.c_str()) != 0) fail_to_write();
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents);
  file.commit();
}

void make_folder(const std::string& path) {
  std::error_code problem;
  fs::create_directories(path, problem);
  if (problem) fail("cannot make the folder {}: {}", path, problem.message());
}

}  // namespace ingot
