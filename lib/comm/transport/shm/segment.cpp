#include "comm/transport/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "comm/transport/shm/budget.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

[[noreturn]] void fail_to(const char* action, const std::string& path, int error) {
  fail<IoError>("cannot {} {}: {}", action, path, std::generic_category().message(error));
}

class File {
 public:
  File(const std::string& path, int flags)
      : descriptor_(::open(path.c_str(), flags | O_RDWR | O_CLOEXEC, 0600)) {
    if (descriptor_ < 0) fail_to((flags & O_CREAT) != 0 ? "create" : "open", path, errno);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const noexcept { return descriptor_; }
  int release() noexcept { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

void require_room(const Room& room, std::size_t bytes) {
  if (bytes > room.bytes) fail<IoError>("No space for {} bytes within {}", bytes, room.limit);
}

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Gradients and parameters here should have the huge pages that they get from the pool. Shared
/// memory has them only on request, from Linux 6.1 on; a refusal is harmless.
void prefer_huge_pages(std::byte* base, std::size_t begin, std::size_t end) {
  constexpr int collapse = 25;  // MADV_COLLAPSE, which older headers lack.
  begin = begin / huge_page * huge_page;
  end = end / huge_page * huge_page;
  if (begin < end) madvise(base + begin, end - begin, collapse);
}

/// Reserves an address range that starts at a huge page, or returns null.
void* reserve_aligned(std::size_t bytes) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  bytes = (bytes + page - 1) / page * page;
  void* const range = mmap(nullptr, bytes + huge_page, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(range) % huge_page;
  std::byte* const start = static_cast<std::byte*>(range) + lead;
  if (lead > 0) munmap(range, lead);
  munmap(start + bytes, huge_page - lead);
  return start;
}

}  // namespace

std::shared_ptr<Segment> Segment::attach(const std::string& path, std::size_t bytes, int rank,
                                         int ranks) {
  std::shared_ptr<Segment> segment(new Segment);
  const File file(path, O_NOFOLLOW | (rank == 0 ? O_CREAT | O_EXCL : 0));
  if (rank == 0) segment->created_path_ = path;
  segment->reserve_and_map(file.descriptor(), bytes, rank, ranks, path);
  return segment;
}

std::shared_ptr<Segment> Segment::create_nameless(const std::string& directory, std::size_t bytes,
                                                  int ranks) {
  std::shared_ptr<Segment> segment(new Segment);
  File file(directory, O_TMPFILE);
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0) fail_to("examine a file in", directory, errno);
  segment->reserve_and_map(file.descriptor(), bytes, 0, ranks, directory);
  segment->address_ = {getpid(), file.release(), status.st_dev, status.st_ino};
  return segment;
}

std::shared_ptr<Segment> Segment::attach(const Address& address, std::size_t bytes, int rank,
                                         int ranks) {
  // In another PID namespace, this path belongs to an unrelated process.
  const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || status.st_dev != address.device ||
      status.st_ino != address.inode) {
    fail_to("find", path, ENOENT);
  }
  std::shared_ptr<Segment> segment(new Segment);
  segment->reserve_and_map(File(path, 0).descriptor(), bytes, rank, ranks, path);
  return segment;
}

void Segment::reserve_and_map(int descriptor, std::size_t bytes, int rank, int ranks,
                              const std::string& path) {
  require_room(room_for_shared_mapping(), bytes);
  if (rank == 0) {
    require_room(room_for_pages(path), bytes);
    if (ftruncate(descriptor, static_cast<off_t>(bytes)) != 0) fail_to("size", path, errno);
  }
  const std::size_t begin = bytes / ranks * rank;
  const std::size_t length = bytes / ranks + (rank + 1 == ranks ? bytes % ranks : 0);
  int error = 0;
  const auto reserve = [&](std::size_t offset, std::size_t size) {
    do {
      error =
          posix_fallocate(descriptor, static_cast<off_t>(begin + offset), static_cast<off_t>(size));
    } while (error == EINTR);
    return error == 0;
  };
  if (take_pages(path, length, reserve) < length) {
    fail_to("reserve memory for", path, error != 0 ? error : ENOSPC);
  }
  map(descriptor, bytes, path);
  prefer_huge_pages(data_, begin, begin + length);
}

std::shared_ptr<Segment> Segment::anonymous(std::size_t bytes) {
  std::shared_ptr<Segment> segment(new Segment);
  segment->map(-1, bytes, "private memory");
  return segment;
}

void Segment::map(int descriptor, std::size_t bytes, const std::string& path) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* const place = bytes >= huge_page ? reserve_aligned(bytes) : nullptr;
  void* const address = mmap(place, bytes, PROT_READ | PROT_WRITE,
                             flags | (place != nullptr ? MAP_FIXED : 0), descriptor, 0);
  if (address == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    const int error = errno;
    if (place != nullptr) munmap(place, bytes);
    fail_to("map", path, error);
  }
  data_ = static_cast<std::byte*>(address);
  size_ = bytes;
}

void Segment::unlink() noexcept {
  if (!created_path_.empty()) ::unlink(created_path_.c_str());
  created_path_.clear();
  if (address_.descriptor >= 0) close(std::exchange(address_, {}).descriptor);
}

Segment::~Segment() {
  unlink();
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace cohort::detail::comm
