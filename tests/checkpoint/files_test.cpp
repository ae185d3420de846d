// The directory, and what goes wrong with files. crash_test.py kills saves.

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "checkpoint/directory.hpp"
#include "checkpoint/faults.hpp"
#include "checkpoint/scratch.hpp"
#include "checkpoint/shard_file.hpp"
#include "io/file.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::set<std::string>;

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void write_file(const fs::path& path, const std::string& text) { std::ofstream(path) << text; }

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class Files : public WithDirectory {
 protected:
  Checkpointer open(int keep_last = 0, const Group& group = world()) {
    Checkpointer checkpoints(group, directory, {.keep_last = keep_last});
    checkpoints.add_array("value", value);
    checkpoints.add_array("own", own, StateScope::per_rank);
    return checkpoints;
  }

  std::vector<std::string> tags() {
    std::vector<std::string> all;
    for (const CheckpointInfo& info : open().list()) all.push_back(info.tag);
    return all;
  }

  /// Expects that "a" is all there is, and that it holds `expected`.
  void expect_only_a(int expected) {
    value = 0;
    EXPECT_EQ(open().load_latest().value().tag, "a");
    EXPECT_EQ(value, expected);
    EXPECT_EQ(names_in(directory), (Names{".cohort-lock", "a"}));
    EXPECT_EQ(names_in(directory / "a").size(), world().size() + 1);
  }

  /// Collective. The error of a load while a file has other contents.
  std::string error_with(const fs::path& file,
                         const std::function<std::string(std::string)>& edit) {
    const std::string original = read_file(file);
    on_root([&] { write_file(file, edit(original)); });
    value = -1;
    std::string message = thrown_by<IoError>([&] { open().load_latest(); });
    EXPECT_EQ(value, -1);
    on_root([&] { write_file(file, original); });
    return message;
  }

  int value = 1;
  std::vector<char> own = std::vector<char>(100);
};

TEST_F(Files, TheLatestIsTheLastSavedWhateverItsNameOrDate) {
  Checkpointer checkpoints = open();
  EXPECT_FALSE(checkpoints.load_latest());
  EXPECT_FALSE(fs::exists(directory));
  for (const char* tag : {"z", "m", "a", "m"}) {
    ++value;
    checkpoints.save(tag, {.metadata = {{"time", "t=\"" + std::to_string(value)}}});
  }
  on_root([&] { fs::last_write_time(directory / "m" / "manifest.json", {}); });
  EXPECT_THAT(tags(), ElementsAre("z", "a", "m"));
  EXPECT_EQ(names_in(directory / "m").size(), world().size() + 1);
  EXPECT_EQ(checkpoints.load("z").metadata.at("time"), "t=\"2");
  EXPECT_EQ(value, 2);
  const CheckpointInfo latest = checkpoints.load_latest().value();
  EXPECT_EQ(value, 5);
  EXPECT_EQ(latest.path, directory / "m");
  EXPECT_EQ(latest.sequence, 4);
  EXPECT_EQ(list_checkpoints(directory).back().metadata, latest.metadata);
  EXPECT_REFUSED(IoError, checkpoints.load("b"), "has no checkpoint 'b'; it has 'm' 'a' 'z'");
}

TEST_F(Files, PruningKeepsTheLastAndThePinned) {
  Checkpointer checkpoints = open(2);
  EXPECT_TRUE(checkpoints.save("a", {.pin = true}).pinned);
  checkpoints.save("b");
  checkpoints.pin("b");
  for (const char* tag : {"c", "d", "e"}) checkpoints.save(tag);
  EXPECT_TRUE(checkpoints.save("a").pinned);
  EXPECT_THAT(tags(), ElementsAre("b", "d", "e", "a"));
  EXPECT_REFUSED(IoError, checkpoints.remove("b"), "is pinned");
  EXPECT_REFUSED(IoError, checkpoints.pin("c"), "has no checkpoint 'c'");
  checkpoints.unpin("b");
  checkpoints.save("f");
  checkpoints.remove("e");
  EXPECT_EQ(names_in(directory), (Names{".cohort-lock", "a", "f"}));
}

TEST_F(Files, NothingElseIsDeletedOrReplaced) {
  Checkpointer checkpoints = open(1);
  checkpoints.save("a");
  on_root([&] {
    fs::copy(directory / "a", scratch / "elsewhere");
    fs::create_directory_symlink(scratch / "elsewhere", directory / "link");
    fs::create_directories(directory / "solver");
    fs::create_directories(directory / "empty");
    write_file(directory / "solver" / "manifest.json", "{}");
    write_file(directory / "a" / "restart.h5", "mine");
    write_file(directory / "log", "mine");
  });
  EXPECT_REFUSED(IoError, checkpoints.save("solver"), "is not a checkpoint's");
  EXPECT_REFUSED(IoError, checkpoints.save("log"), "is a file");
  EXPECT_REFUSED(IoError, checkpoints.save("lost+found"), "choose another tag");
  EXPECT_REFUSED(IoError, checkpoints.save("link"), "symbolic link");
  EXPECT_REFUSED(IoError, checkpoints.remove("solver"), "has no checkpoint");
  checkpoints.save("b");
  EXPECT_THAT(tags(), ElementsAre("link", "b"));
  EXPECT_EQ(names_in(directory),
            (Names{".cohort-lock", "a", "b", "empty", "link", "log", "solver"}));
  EXPECT_EQ(names_in(directory / "a"), Names{"restart.h5"});
  checkpoints.load("link");
}

TEST_F(Files, ADamagedShardIsNamedOnAllRanks) {
  own.resize(700'000);
  open().save("a");
  const fs::path file = shard("a", last_rank());
  const auto size = fs::file_size(file);
  for (const std::uintmax_t at :
       {std::uintmax_t{0}, std::uintmax_t{40}, size / 2, size - 30, size - 1}) {
    EXPECT_THAT(error_with(file, [&](std::string bytes) { return bytes[at] ^= 1, bytes; }),
                AllOf(HasSubstr(file), HasSubstr("corrupt")));
  }
  EXPECT_THAT(error_with(file, [&](const std::string& bytes) { return bytes.substr(0, size - 1); }),
              AllOf(HasSubstr(file), HasSubstr("is truncated")));
  EXPECT_THAT(error_with(file, [](const std::string& bytes) { return bytes + '\n'; }),
              HasSubstr("has grown"));
  CheckpointReader(directory / "a").verify();
  on_root([&] { fs::remove(file); });
  EXPECT_REFUSED(IoError, open().load("a"), file.string() + "': cannot open it");
  EXPECT_REFUSED(IoError, CheckpointReader(directory / "a").verify(), "cannot open it");
}

TEST_F(Files, ADamagedManifestIsNamedAndNeverPassedOver) {
  open().save("older");
  open().save("a");
  const fs::path file = directory / "a" / "manifest.json";
  const auto with = [&](const std::string& from, const std::string& to) {
    return error_with(file, [&](const std::string& text) { return replaced(text, from, to); });
  };
  EXPECT_THAT(
      with("\"version\": 1", "\"version\": 2"),
      AllOf(HasSubstr(file), HasSubstr("format version 2, and this release reads up to 1")));
  EXPECT_THAT(with("\"version\": 1", "\"version\": \"1\""), HasSubstr("must be a whole number"));
  EXPECT_THAT(with("\"int32\"", "\"uint32\""), HasSubstr("manifest.json says that it has"));
  EXPECT_THAT(with("\"shape\": []", "\"shape\": [2]"), HasSubstr("pieces break off at 1"));
  EXPECT_THAT(with("\"file\": \"", "\"file\": \"../"), HasSubstr("\"shards\"[0].\"file\" must be"));
  EXPECT_THAT(with("\"version\": 1", "\"version\": 2, \"version\": 1"),
              HasSubstr("\"version\" appears twice"));
  EXPECT_THAT(with("\"version\": 1", "\"version\": " + std::string(100000, '[')),
              HasSubstr("nested more than 32 deep"));
  EXPECT_THAT(with("\"entries\"", "\"entrees\""), HasSubstr("\"entries\" is missing"));
  for (const std::size_t length : {0, 10, 200}) {
    EXPECT_THAT(error_with(file, [&](const std::string& text) { return text.substr(0, length); }),
                AllOf(HasSubstr(file), HasSubstr("truncated")));
  }

  // An editor's marks do no harm.
  on_root([&] { write_file(file, "\xef\xbb\xbf" + replaced(read_file(file), "\n", "\r\n")); });
  open().load("a");

  on_root([&] { fs::remove(file); });
  EXPECT_REFUSED(IoError, open().load_latest(), file.string());
  EXPECT_THAT(open().list().back().problem, HasSubstr("cannot open it"));
  open(1).save("b");
  EXPECT_EQ(open().load_latest().value().tag, "b");
  EXPECT_THAT(tags(), ElementsAre("a", "b"));
  open().remove("a");
  EXPECT_EQ(names_in(directory), (Names{".cohort-lock", "b"}));
}

TEST_F(Files, AFailureOfAnyCallLeavesTheOldOrTheNew) {
  Checkpointer checkpoints = open();
  checkpoints.save("a");
  for (const int victim : std::set{0, last_rank()}) {
    int refusals = 0;
    for (int failing = 0, calls = 0; failing <= calls; ++failing) {
      SCOPED_TRACE(testing::Message() << "call " << failing << " of rank " << victim);
      const int old = value++;
      bool renamed = false;
      std::string error;
      calls = 0;
      testing::internal::CaptureStderr();
      try {
        const FileCalls faults(scratch, [&](const std::string& call, const std::string& /*path*/) {
          if (me() == victim && calls++ == failing) return ENOSPC;
          renamed |= call == "rename";
          return 0;
        });
        checkpoints.save("a");
      } catch (const IoError& thrown) {
        error = thrown.what();
        EXPECT_THAT(error, HasSubstr("No space left on device"));
        ++refusals;
      }
      testing::internal::GetCapturedStderr();
      broadcast(world(), calls, victim);
      broadcast(world(), renamed, 0);
      EXPECT_THAT(all_gather_object(world(), error), testing::Each(error));
      EXPECT_TRUE(renamed || !error.empty());
      checkpoints.load("a");
      EXPECT_EQ(value, renamed ? old + 1 : old);
      if (!error.empty()) expect_only_a(value);
      checkpoints.save("a");
      expect_only_a(value);
    }
    EXPECT_GE(refusals, 3);
  }
}

TEST_F(Files, EverythingIsFlushedBeforeItCounts) {
  Checkpointer checkpoints = open();
  std::vector<std::string> calls;
  {
    const FileCalls watch(scratch, [&](const std::string& call, const std::string& path) {
      const std::string name = path == scratch ? "parent" : fs::path(path).filename().string();
      if (call != "write")
        calls.push_back(call + " " + name.substr(0, name.find_first_of("-.", 1)));
      return 0;
    });
    checkpoints.save("a");
  }
  if (me() != 0) {
    EXPECT_THAT(calls, ElementsAre("fsync rank"));
    return;
  }
  EXPECT_THAT(calls, ElementsAre("mkdir run", "fsync parent", "fsync .cohort", "fsync run",
                                 "mkdir a", "fsync run", "fsync rank", "fsync manifest",
                                 "fsync run", "fsync a", "rename manifest", "fsync a",
                                 "remove manifest", "fsync a", "remove .cohort"));
}

TEST_F(Files, AFileThatCannotGrowFailsTheSaveOnAllRanks) {
  Checkpointer checkpoints = open(1);
  checkpoints.save("a");
  ++value;
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1 << 20, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  if (me() == last_rank()) {
    own.resize(2 << 20);
    setrlimit(RLIMIT_FSIZE, &tight);
  }
  const std::string message = thrown_by<IoError>([&] { checkpoints.save("b"); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  own.resize(100);
  EXPECT_THAT(message, HasSubstr("File too large (on rank " + std::to_string(last_rank())));
  expect_only_a(1);
}

TEST_F(Files, AnUnwritableDirectoryStillLoads) {
  Checkpointer checkpoints = open(1);
  checkpoints.save("a");
  const auto set_mode = [&](int mode) {
    on_root([&] {
      for (const fs::path& folder : {scratch, directory, directory / "a"})
        fs::permissions(folder, static_cast<fs::perms>(mode));
    });
  };
  set_mode(0555);
  // Root may write anywhere, so this thread touches files as nobody.
  const uid_t user = geteuid();
  if (user == 0) setfsuid(65534);
  bool writable = faccessat(AT_FDCWD, directory.c_str(), W_OK, AT_EACCESS) == 0;
  all_reduce(world(), writable, ReduceOp::logical_or);
  if (!writable) {
    ++value;
    EXPECT_REFUSED(IoError, checkpoints.save("a"), "Permission denied");
    EXPECT_REFUSED(IoError, checkpoints.save("b"), "Permission denied");
  }
  setfsuid(user);
  expect_only_a(1);
  set_mode(0755);
  if (writable) GTEST_SKIP() << "cannot give up the right to write";
}

TEST_F(Files, RanksMustSeeOneDirectory) {
  REQUIRE_RANKS(2);
  Checkpointer checkpoints(world(), me() == 1 ? scratch / "local" : directory);
  EXPECT_REFUSED(IoError, checkpoints.save("a"), "local' is not the directory that rank 0 sees");
  EXPECT_EQ(names_in(directory), Names{".cohort-lock"});
  EXPECT_FALSE(fs::exists(scratch / "local"));
}

TEST_F(Files, TwoJobsCannotSaveAtOnce) {
  open().save("a");
  std::optional<detail::io::FileLock> other_job;
  on_root([&] { EXPECT_TRUE(other_job.emplace(directory / ".cohort-lock").is_held()); });
  EXPECT_REFUSED(IoError, open().save("b"), "another job is saving");
  expect_only_a(1);

  // What the message advises for a lock that nobody will release.
  on_root([&] { fs::remove(directory / ".cohort-lock"); });
  open().save("a");
}

// One job commits before each call with which another sweeps, as if `flock` were local to a host.
TEST_F(Files, WithoutLocksASweepNeverBreaksACommit) {
  on_root([&] {
    std::set<bool> outcomes;
    for (int turn = 0, calls = 0; turn <= calls; ++turn) {
      SCOPED_TRACE(turn);
      const auto prepare = [&](detail::checkpoint::Directory& job) {
        detail::checkpoint::Manifest manifest{job.begin("a")};
        manifest.shards.push_back(detail::checkpoint::write_shard(
            directory / "a" / detail::checkpoint::shard_name(0, manifest.id), {}, [] {}));
        fs::remove(directory / ".cohort-lock");
        return manifest;
      };
      fs::remove_all(directory);
      detail::checkpoint::Directory saver(directory, [] {});
      saver.commit("a", prepare(saver), false);
      const detail::checkpoint::Manifest second = prepare(saver);
      calls = 0;
      const FileCalls meanwhile(scratch, [&](const std::string&, const std::string& path) {
        if (!path.starts_with((directory / "a").string()) || calls++ != turn) return 0;
        try {
          saver.commit("a", second, false);
          outcomes.insert(true);
        } catch (const IoError& error) {
          EXPECT_THAT(error.what(), HasSubstr("another job has saved"));
          outcomes.insert(false);
        }
        return 0;
      });
      detail::checkpoint::Directory(directory, [] {}).begin("b");
      EXPECT_NO_THROW(CheckpointReader(directory / "a").verify());
    }
    EXPECT_EQ(outcomes, (std::set{false, true}));
  });
}

TEST_F(Files, ACopyWithHalfASaveAndNoHiddenFilesResumes) {
  open().save("a");
  on_root([&] {
    const std::string id = detail::checkpoint::Directory(directory, [] {}).begin("b");
    write_file(directory / "b" / detail::checkpoint::shard_name(0, id), "half");
    fs::remove(directory / (".cohort-unsettled." + id + ".b"));
  });
  EXPECT_EQ(open().load_latest().value().tag, "a");
  open().save("b");
  EXPECT_EQ(names_in(directory / "b").size(), world().size() + 1);
}

TEST_F(Files, AFileSystemNeedNotFlushFolders) {
  for (const int answer : {EINVAL, ENOTSUP, ENOSYS}) {
    const FileCalls refusal(scratch, [&](const std::string& call, const std::string& path) {
      return call == "fsync" && fs::is_directory(path) ? answer : 0;
    });
    open().save("a");
  }
  expect_only_a(1);
}

TEST_F(Files, ARankMayWriteForLongerThanTheTimeout) {
  if (world().size() != 3) GTEST_SKIP() << "slow, so only on 3 ranks";
  using namespace std::chrono_literals;
  const Runtime runtime(world().mpi_comm(), {.timeout = 4s});
  Checkpointer checkpoints = open(0, runtime.world());
  if (me() == 1) own.resize(25 << 20);
  const FileCalls slow(scratch, [](const std::string& call, const std::string& /*path*/) {
    if (me() == 1 && call == "write") std::this_thread::sleep_for(200ms);
    return 0;
  });
  EXPECT_EQ(checkpoints.save("a").sequence, 1);
}

}  // namespace
}  // namespace cohort::test
