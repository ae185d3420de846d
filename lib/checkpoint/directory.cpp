#include "checkpoint/directory.hpp"

#include <algorithm>
#include <set>

namespace cohort::detail::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* pin_name = "pinned";
constexpr const char* lock_name = ".cohort-lock";
constexpr const char* lost_and_found_name = "lost+found";
constexpr std::string_view marker_prefix = ".cohort-unsettled.";

std::string draft_name(std::string_view id) { return fmt::format("manifest.{}.draft", id); }

void check(const std::error_code& error, const fs::path& path, std::string_view action) {
  if (error) fail<IoError>("'{}': cannot {}: {}", path.string(), action, error.message());
}

/// Throws if the file system gives an error, which must not pass for a missing checkpoint.
bool is_there(const fs::path& path) {
  std::error_code error;
  if (fs::symlink_status(path, error).type() == fs::file_type::not_found) return false;
  check(error, path, "look at it");
  return true;
}

bool is_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

/// None if the folder does not exist.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    names.push_back(at->path().filename().string());
  }
  if (error != std::errc::no_such_file_or_directory) check(error, folder, "list it");
  return names;
}

std::set<std::string> ids_in(const fs::path& folder) {
  std::set<std::string> ids;
  for (const std::string& name : names_in(folder)) {
    if (auto id = id_of_shard(name)) ids.insert(std::move(*id));
  }
  return ids;
}

/// Opens the folder, which makes NFS drop its cached lookups, including those that failed.
void refresh(const fs::path& folder) {
  std::error_code ignored;
  const fs::directory_iterator opened(folder, ignored);
}

void flush(const fs::path& folder) {
  about(folder, [&] { io::flush_directory(folder); });
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  make_folder(folder.parent_path());
  fs::create_directory(folder, error);
  check(error, folder, "make the folder");
  flush(folder.parent_path());
}

void write_file(const fs::path& path, std::string_view text, io::OutputFile::Name name) {
  about(path, [&] {
    io::OutputFile file(path, name);
    file.write(text.data(), text.size());
    file.finish();
  });
}

void touch(const fs::path& path) {
  if (!is_there(path)) write_file(path, "", io::OutputFile::Name::unused);
}

void delete_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  check(error, path, "delete it");
}

void refuse_link(const fs::path& folder) {
  if (!is_link(folder)) return;
  fail<IoError>("'{}' is a symbolic link, and Cohort changes nothing through one", folder.string());
}

void warn_on_failure(const std::function<void()>& body) {
  try {
    body();
  } catch (const IoError& error) {
    warn(fmt::format("Checkpointer: old files are left for the next save: {}", error.what()));
  }
}

}  // namespace

fs::path normalized(const fs::path& path) {
  if (path.empty()) fail("the path is empty");
  std::error_code error;
  fs::path result = fs::absolute(path, error);
  check(error, path, "resolve the path");
  while (result.has_relative_path() && (!result.has_filename() || result.filename() == ".")) {
    result = result.parent_path();
  }
  return result;
}

bool is_pinned(const fs::path& folder) { return is_link(folder) || is_there(folder / pin_name); }

CheckpointInfo info_of(const fs::path& folder, const Manifest& manifest, bool pinned) {
  return {folder.filename().string(), folder, sequence_in(manifest.id).value_or(0),
          manifest.ranks(),           pinned, manifest.metadata};
}

Directory::Directory(const fs::path& path, Heartbeat heartbeat)
    : path_(normalized(path)), heartbeat_(std::move(heartbeat)) {}

fs::path Directory::marker(std::string_view tag, std::string_view id) const {
  return path_ / fmt::format("{}{}.{}", marker_prefix, id, tag);
}

std::optional<CheckpointInfo> Directory::examine(const std::string& tag) const {
  std::optional<CheckpointInfo> info = examine_once(tag);
  // To a reader, a folder looks damaged if a job commits or prunes it between two calls.
  if (info && !info->problem.empty()) info = examine_once(tag);
  return info;
}

std::optional<CheckpointInfo> Directory::examine_once(const std::string& tag) const {
  const fs::path folder = path_ / tag;
  std::error_code ignored;
  if (!is_plain_name(tag) || tag == lost_and_found_name) return {};
  const fs::file_status status = fs::status(folder, ignored);
  if (fs::status_known(status) && !fs::is_directory(status)) return {};

  refresh(folder);
  CheckpointInfo damaged{tag, folder};
  std::string text;
  try {
    text = read_manifest_text(folder);
    return info_of(folder, parse_manifest(folder, text), is_pinned(folder));
  } catch (const IoError& error) {
    damaged.problem = error.what();
  }
  try {
    for (const std::string& id : ids_in(folder)) {
      // A copy of the directory may lack the markers, which are hidden files.
      if (text.empty() && (is_there(folder / draft_name(id)) || is_there(marker(tag, id))))
        continue;
      damaged.sequence = std::max(damaged.sequence, sequence_in(id).value_or(0));
    }
    if (damaged.sequence == 0 && text.find(format_name) == std::string::npos) return {};
    damaged.pinned = is_pinned(folder);
  } catch (const IoError& error) {
    damaged.problem = error.what();
  }
  return damaged;
}

std::vector<CheckpointInfo> Directory::list() const {
  std::vector<CheckpointInfo> all;
  for (const std::string& name : names_in(path_)) {
    if (auto info = examine(name)) all.push_back(std::move(*info));
    heartbeat_();
  }
  // A checkpoint whose sequence number is unknown sorts last, since it may be the latest.
  std::ranges::sort(all, {}, [](const CheckpointInfo& info) {
    return std::tuple(info.sequence == 0, info.sequence, std::string_view(info.tag));
  });
  return all;
}

// Parsing every manifest would make each save slower than the last.
std::int64_t Directory::last_sequence() const {
  std::int64_t last = 0;
  for (const std::string& name : names_in(path_)) {
    if (const auto sequence = peek_sequence(path_ / name)) {
      last = std::max(last, *sequence);
    } else if (const auto info = examine(name)) {
      last = std::max(last, info->sequence);
    }
    heartbeat_();
  }
  return last;
}

fs::path Directory::find(std::string_view tag) const {
  refresh(path_);
  if (examine(std::string(tag))) return path_ / tag;
  const std::vector<CheckpointInfo> all = list();
  std::string known;
  for (auto at = all.rbegin(); at != all.rend(); ++at) known += fmt::format(" '{}'", at->tag);
  fail<IoError>("'{}' has no checkpoint '{}'; it has{:.500}", path_.string(), tag,
                known.empty() ? " none" : known);
}

void Directory::lock() {
  if (about(path_ / lock_name, [&] { return lock_.emplace(path_ / lock_name).is_held(); })) return;
  lock_.reset();
  fail<IoError>(
      "another job is saving in '{}'; give each job a directory of its own. If there is none, a "
      "host that went down still has the lock: delete '{}'",
      path_.string(), (path_ / lock_name).string());
}

std::string Directory::begin(std::string_view tag) {
  if (tag == lost_and_found_name)
    fail<IoError>("'{}' is the file system's; choose another tag", tag);
  make_folder(path_);
  lock();
  sweep();  // A crash may have left the disk too full to save.
  const fs::path folder = path_ / tag;
  refuse_link(folder);
  if (is_there(folder / manifest_name) && !examine(std::string(tag))) {
    fail<IoError>("'{}' is not a checkpoint's, so it is not replaced; choose another tag",
                  (folder / manifest_name).string());
  }
  if (std::error_code ignored; is_there(folder) && !fs::is_directory(folder, ignored)) {
    fail<IoError>("'{}' is a file; choose another tag", folder.string());
  }
  std::string id = make_id(last_sequence() + 1);
  touch(marker(tag, id));
  flush(path_);
  make_folder(folder);
  const fs::path draft = folder / draft_name(id);
  about(draft, [&] { const io::OutputFile empty(draft); });
  return id;
}

void Directory::require_begun(std::string_view tag, std::string_view id) const {
  if (is_there(marker(tag, id)) && is_there(path_ / tag)) return;
  fs::path above;
  for (const fs::path& part : path_) refresh(above /= part);
  if (is_there(marker(tag, id))) return;
  fail<IoError>(
      "'{}' is not the directory that rank 0 sees. All ranks must name one directory, on a file "
      "system that their hosts share",
      path_.string());
}

void Directory::mark_shards(std::string_view tag) const {
  for (const std::string& id : ids_in(path_ / tag)) touch(marker(tag, id));
  flush(path_);
}

void Directory::commit(std::string_view tag, const Manifest& manifest, bool pin) {
  const fs::path folder = path_ / tag;
  const fs::path draft = folder / draft_name(manifest.id);
  // Where there are no locks, another job may be sweeping the shards away.
  if (!is_there(draft) || !is_there(marker(tag, manifest.id))) {
    fail<IoError>("another job has saved in '{}' meanwhile; give each a directory of its own",
                  path_.string());
  }
  write_file(draft, format_manifest(manifest), io::OutputFile::Name::reserved);
  mark_shards(tag);
  if (pin) touch(folder / pin_name);
  flush(folder);
  std::error_code error;
  fs::rename(draft, folder / manifest_name, error);
  check(error, draft, "move it into place");
  flush(folder);
}

void Directory::tidy(int keep, const std::set<std::int64_t>& own) {
  if (!lock_) return;
  warn_on_failure([&] {
    std::vector<CheckpointInfo> old = keep == 0 ? std::vector<CheckpointInfo>() : list();
    std::erase_if(old, [](const CheckpointInfo& info) { return info.pinned || info.ranks == 0; });
    const auto is_foreign = [&](const CheckpointInfo& info) {
      return !own.empty() && info.sequence > *own.begin() && !own.contains(info.sequence);
    };
    if (const auto found = std::ranges::find_if(old, is_foreign); found != old.end()) {
      warn(fmt::format(
          "Checkpointer: another job or checkpointer has saved '{}', which is therefore not "
          "pruned; give each a directory of its own",
          found->path.string()));
    }
    std::erase_if(old, is_foreign);
    for (int i = 0; i < std::ssize(old) - keep; ++i) warn_on_failure([&] { discard(old[i].tag); });
    sweep();
  });
}

void Directory::set_pinned(std::string_view tag, bool pinned) const {
  const fs::path folder = find(tag);
  refuse_link(folder);
  pinned ? touch(folder / pin_name) : delete_file(folder / pin_name);
  flush(folder);
}

void Directory::remove(std::string_view tag) {
  const fs::path folder = find(tag);
  refuse_link(folder);
  lock();
  if (is_pinned(folder)) fail<IoError>("'{}' is pinned; unpin it first", folder.string());
  discard(tag);
  sweep();
}

void Directory::discard(std::string_view tag) const {
  const fs::path folder = path_ / tag;
  try {
    mark_shards(tag);
  } catch (const IoError&) {
    // A full disk has no room for a marker, and deleting is the way to make some.
    for (const std::string& name : names_in(folder)) {
      if (id_of_shard(name)) delete_file(folder / name);
      heartbeat_();
    }
  }
  delete_file(folder / manifest_name);
  std::error_code ignored;
  fs::remove(folder, ignored);  // Without shards it has no marker for `sweep` to find.
}

void Directory::sweep() const {
  for (const std::string& name : names_in(path_)) {
    if (!name.starts_with(marker_prefix)) continue;
    const std::size_t dot = name.find('.', marker_prefix.size());
    const std::string id = name.substr(marker_prefix.size(), dot - marker_prefix.size());
    const std::string tag = name.substr(dot + 1);
    if (sequence_in(id) && is_plain_name(tag)) warn_on_failure([&] { sweep(tag, id); });
  }
}

void Directory::sweep(const std::string& tag, const std::string& id) const {
  const fs::path folder = path_ / tag;
  if (is_there(folder) && !is_link(folder)) {
    // This order needs no lock, even if another job is making the save. A save creates its draft
    // manifest before its shards, and once the draft is gone it has committed or never will.
    const std::vector<std::string> names = names_in(folder);
    delete_file(folder / draft_name(id));
    flush(folder);  // The manifest's rename or removal must be on disk before shards go.
    const bool has_manifest = is_there(folder / manifest_name);
    if (!has_manifest || parse_manifest(folder, read_manifest_text(folder)).id != id) {
      for (const std::string& name : names) {
        if (id_of_shard(name) == id) delete_file(folder / name);
        heartbeat_();
      }
      flush(folder);  // Shards that outlived their marker would pass for a damaged checkpoint.
    }
    std::error_code ignored;
    if (!has_manifest) {
      if (fs::file_size(folder / pin_name, ignored) == 0) delete_file(folder / pin_name);
      fs::remove(folder, ignored);  // It stays if it holds anything else.
    }
  }
  delete_file(marker(tag, id));
}

}  // namespace cohort::detail::checkpoint
