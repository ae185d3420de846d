#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/error/report.hpp"

namespace cohort::detail::io {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action) {
  const int code = errno;
  fail<IoError>("cannot {}: {}", action, std::generic_category().message(code));
}

void require_regular(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) fail<IoError>("it is a directory");
  if (!S_ISREG(status.st_mode)) fail<IoError>("it is not a regular file");
}

/// Follows symbolic links, so that saving replaces the file and keeps the link.
std::filesystem::path resolve(const std::filesystem::path& path) {
  if (path.empty()) fail<IoError>("the path is empty");
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::absolute(path, error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) fail<IoError>("cannot resolve the path: {}", error.message());
  return resolved;
}

}  // namespace

int Descriptor::reset(int value) noexcept {
  const int previous = std::exchange(value_, value);
  return previous < 0 ? 0 : ::close(previous);
}

// O_NONBLOCK keeps a named pipe from blocking `open`, and changes nothing for regular files.
InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_.get() < 0 || ::fstat(descriptor_.get(), &status) != 0) fail_with_errno("open it");
  require_regular(status);
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::read(std::uint64_t offset, void* data, std::size_t count) const {
  for (std::size_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_.get(), static_cast<std::byte*>(data) + done,
                                count - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_with_errno("read it");
    if (got == 0) fail<IoError>("it was truncated at byte {} while being read", offset + done);
    done += static_cast<std::size_t>(got);
  }
}

std::string InputFile::read_start(std::uint64_t limit) const {
  std::string text(std::min(size_, limit), ' ');
  read(0, text.data(), text.size());
  return text;
}

OutputFile::OutputFile(const std::filesystem::path& path, Name name)
    : descriptor_(::open(path.c_str(),
                         O_WRONLY | O_CLOEXEC | (name == Name::unused ? O_CREAT | O_EXCL : 0),
                         0666)) {
  if (descriptor_.get() < 0) fail_with_errno(name == Name::unused ? "create it" : "open it");
}

void OutputFile::write(const void* data, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t put =
        ::write(descriptor_.get(), static_cast<const std::byte*>(data) + done, count - done);
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_with_errno("write it");
    done += static_cast<std::size_t>(put);
  }
}

// A hint: `flush` reports any failure.
void OutputFile::start_flush() noexcept {
  ::sync_file_range(descriptor_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

void OutputFile::flush() {
  if (::fsync(descriptor_.get()) != 0) fail_with_errno("write it");
}

void OutputFile::finish() {
  flush();
  // Network file systems may report a full disk or quota only at `close`.
  if (descriptor_.reset() != 0) fail_with_errno("write it");
}

void flush_directory(const std::filesystem::path& path) {
  const Descriptor directory(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.get() >= 0 && ::fsync(directory.get()) == 0) return;
  // A directory that may not be read cannot be flushed, nor can any on some file systems.
  if (errno == EACCES || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS) return;
  fail_with_errno("flush the directory");
}

FileLock::FileLock(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  // In a shared directory, the file may be someone else's. Reading it is enough to lock it.
  if (const int cause = errno; descriptor_.get() < 0) {
    descriptor_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    errno = cause;
  }
  if (descriptor_.get() < 0) fail_with_errno("create it");
  held_ = ::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : target_(resolve(path)) {
  struct stat status {};
  const bool replaces = ::stat(target_.c_str(), &status) == 0;
  if (replaces) require_regular(status);
  const mode_t mode = replaces ? status.st_mode & 0777 : 0666;

  // Process ids repeat between the hosts that share a file system, so a name may be taken.
  static std::atomic<unsigned> serial = 0;
  while (descriptor().get() < 0) {
    temporary_ = target_.parent_path() / fmt::format(".cohort-{}-{}.tmp", ::getpid(), serial++);
    const int opened = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (opened < 0 && errno != EEXIST) fail_with_errno("create a file in its directory");
    descriptor().reset(opened);
  }
  // Undoes the umask. Some file systems have no permissions, so a failure is no error.
  if (replaces) ::fchmod(descriptor().get(), mode);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::commit() {
  finish();
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("move it into place");
  temporary_.clear();
  flush_directory(target_.parent_path());
}

}  // namespace cohort::detail::io
