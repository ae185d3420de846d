#include "checkpoint/faults.hpp"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

namespace cohort::test {
namespace {

thread_local const FileCalls* watcher = nullptr;

std::string path_of(const char* path) { return path; }

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

template <class Result, class File, class... Rest>
Result intercept(const char* call, File file, Rest... rest) {
  if (const int error = watcher != nullptr ? watcher->judge(call, path_of(file)) : 0) {
    errno = error;
    return -1;
  }
  return reinterpret_cast<Result (*)(File, Rest...)>(dlsym(RTLD_NEXT, call))(file, rest...);
}

}  // namespace

FileCalls::FileCalls(std::string folder, Hook hook)
    : folder_(std::move(folder)), hook_(std::move(hook)) {
  watcher = this;
}

FileCalls::~FileCalls() { watcher = nullptr; }

int FileCalls::judge(const char* call, const std::string& path) const {
  return path.starts_with(folder_) ? hook_(call, path) : 0;
}

}  // namespace cohort::test

using cohort::test::intercept;

// These take the place of the C library's in the whole program.
extern "C" {
ssize_t write(int descriptor, const void* data, size_t size) {
  return intercept<ssize_t>("write", descriptor, data, size);
}
int fsync(int descriptor) { return intercept<int>("fsync", descriptor); }
int mkdir(const char* path, mode_t mode) noexcept { return intercept<int>("mkdir", path, mode); }
int rename(const char* from, const char* to) noexcept { return intercept<int>("rename", from, to); }
int remove(const char* path) noexcept { return intercept<int>("remove", path); }
}
