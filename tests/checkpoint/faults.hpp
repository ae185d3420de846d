#pragma once

#include <functional>
#include <string>

namespace cohort::test {

/// While it lives, shows `hook` each call of this thread that changes or flushes a file below
/// `folder`, just before it is made. A result other than 0 is the `errno` with which it fails.
class FileCalls {
 public:
  using Hook = std::function<int(const std::string& call, const std::string& path)>;

  FileCalls(std::string folder, Hook hook);
  FileCalls(const FileCalls&) = delete;
  FileCalls& operator=(const FileCalls&) = delete;
  ~FileCalls();

  int judge(const char* call, const std::string& path) const;

 private:
  std::string folder_;
  Hook hook_;
};

}  // namespace cohort::test
