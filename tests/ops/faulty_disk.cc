#include "tests/ops/faulty_disk.h"

#include <rocksdb/file_system.h>
#include <sys/stat.h>

#include <functional>
#include <map>
#include <mutex>

#include "tests/process.h"

namespace dimkey {

class FaultyDisk::Files : public rocksdb::FileSystemWrapper {
  using Path = std::filesystem::path;
  using Result = rocksdb::IOStatus;
  using Options = const rocksdb::IOOptions&;
  using Debug = rocksdb::IODebugContext*;
  using Writable = std::unique_ptr<rocksdb::FSWritableFile>;

 public:
  explicit Files(bool ignores_syncs)
      : FileSystemWrapper(rocksdb::FileSystem::Default()), ignores_syncs_(ignores_syncs) {}

  const char* Name() const override { return "FaultyDisk"; }

  Result NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                         Writable* file, Debug debug) override {
    return Change([&] {
      Remember(name);
      Result result = target()->NewWritableFile(name, options, file, debug);
      if (!result.ok()) return result;
      synced_[InodeOf(name)] = {Keep(name), 0};
      *file = std::make_unique<File>(*this, name, std::move(*file));
      return result;
    });
  }
  Result ReopenWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                            Writable* file, Debug debug) override {
    Result result = target()->ReopenWritableFile(name, options, file, debug);
    if (result.ok()) *file = std::make_unique<File>(*this, name, std::move(*file));
    return result;
  }
  Result NewDirectory(const std::string& name, Options,
                      std::unique_ptr<rocksdb::FSDirectory>* directory, Debug) override {
    *directory = std::make_unique<Directory>(*this, name);
    return Result::OK();
  }
  Result DeleteFile(const std::string& name, Options options, Debug debug) override {
    return Change([&] {
      Remember(name);
      return target()->DeleteFile(name, options, debug);
    });
  }
  Result RenameFile(const std::string& from, const std::string& to, Options options,
                    Debug debug) override {
    return Change([&] {
      Remember(to, from);
      return target()->RenameFile(from, to, options, debug);
    });
  }
  Result LinkFile(const std::string& from, const std::string& to, Options options,
                  Debug debug) override {
    return Change([&] {
      Remember(to);
      return target()->LinkFile(from, to, options, debug);
    });
  }
  Result GetFreeSpace(const std::string& path, Options options, uint64_t* bytes,
                      Debug debug) override {
    Result result = target()->GetFreeSpace(path, options, bytes, debug);
    const std::lock_guard lock(mutex);
    if (admits_full) *bytes = room;
    return result;
  }

  void LoseUnsynced(std::mt19937& random) {
    for (const auto& [inode, file] : synced_) {
      const size_t unsynced = std::filesystem::file_size(file.link) - file.bytes;
      std::filesystem::resize_file(
          file.link, file.bytes + (random() % 2 == 0 ? 0 : random() % (unsynced + 1)));
    }
    for (auto& [directory, undos] : undos_) {
      for (const size_t kept = random() % (undos.size() + 1); undos.size() > kept; undos.pop_back())
        undos.back()();
    }
  }

  std::mutex mutex;
  int64_t changes_left = INT64_MAX;
  size_t room = SIZE_MAX;
  bool admits_full = false;

 private:
  class File : public rocksdb::FSWritableFileOwnerWrapper {
   public:
    File(Files& files, const std::string& name, Writable file)
        : FSWritableFileOwnerWrapper(std::move(file)),
          files_(files),
          inode_(InodeOf(name)),
          syncs_(!files.ignores_syncs_ || Path(name).extension() != ".log") {}

    Result Append(const rocksdb::Slice& data, Options options, Debug debug) override {
      return files_.Change([&] {
        const size_t fits = std::min(data.size(), files_.room);
        files_.room -= fits;
        Result result = target()->Append({data.data(), fits}, options, debug);
        if (fits == data.size()) return result;
        result = Result::NoSpace("No space left on device");
        result.SetRetryable(true);  // As RocksDB marks a real ENOSPC.
        return result;
      });
    }
    Result Append(const rocksdb::Slice& data, Options options, const rocksdb::DataVerificationInfo&,
                  Debug debug) override {
      return Append(data, options, debug);
    }
    Result Sync(Options, Debug) override {
      return files_.Change([&] {
        const auto file = files_.synced_.find(inode_);
        if (syncs_ && file != files_.synced_.end())
          file->second.bytes = std::filesystem::file_size(file->second.link);
        return Result::OK();
      });
    }
    Result Fsync(Options options, Debug debug) override { return Sync(options, debug); }
    Result RangeSync(uint64_t, uint64_t, Options, Debug) override { return Result::OK(); }

   private:
    Files& files_;
    const ino_t inode_;
    const bool syncs_;
  };

  class Directory : public rocksdb::FSDirectory {
   public:
    Directory(Files& files, Path path) : files_(files), path_(std::move(path)) {}

    Result Fsync(Options, Debug) override {
      return files_.Change([&] {
        files_.undos_.erase(path_);
        return Result::OK();
      });
    }
    Result Close(Options, Debug) override { return Result::OK(); }

   private:
    Files& files_;
    const Path path_;
  };

  struct Synced {
    Path link;
    size_t bytes;
  };

  static ino_t InodeOf(const std::string& name) {
    struct stat file {};
    stat(name.c_str(), &file);
    return file.st_ino;
  }

  Result Change(const std::function<Result()>& change) {
    const std::lock_guard lock(mutex);
    return --changes_left < 0 ? Result::IOError("the power is off") : change();
  }

  // Another name for the file, or none if it is not there.
  Path Keep(const Path& name) {
    const Path link = links_ / std::to_string(next_link_++);
    std::error_code error;
    std::filesystem::create_hard_link(name, link, error);
    return error ? Path() : link;
  }

  // Notes how to put back what these names stand for now, in one step.
  void Remember(const Path& name, const Path& other = {}) {
    if (name.parent_path().filename() == "scratch") return;  // The store empties it unread.
    undos_[name.parent_path()].emplace_back(
        [links = std::map<Path, Path>{{name, Keep(name)}, {other, Keep(other)}}] {
          for (const auto& [path, link] : links) {
            std::filesystem::remove(path);
            if (!link.empty()) std::filesystem::create_hard_link(link, path);
          }
        });
  }

  const bool ignores_syncs_;
  const TempDir links_;
  int next_link_ = 0;
  std::map<ino_t, Synced> synced_;
  std::map<Path, std::vector<std::function<void()>>> undos_;
};

FaultyDisk::FaultyDisk(bool ignores_syncs)
    : files_(std::make_shared<Files>(ignores_syncs)), env_(rocksdb::NewCompositeEnv(files_)) {}

void FaultyDisk::CutPowerAfter(int changes) {
  const std::lock_guard lock(files_->mutex);
  files_->changes_left = changes;
}

bool FaultyDisk::has_power() const {
  const std::lock_guard lock(files_->mutex);
  return files_->changes_left >= 0;
}

void FaultyDisk::LoseUnsynced(std::mt19937& random) { files_->LoseUnsynced(random); }

void FaultyDisk::Fill(size_t bytes, bool admitted) {
  const std::lock_guard lock(files_->mutex);
  files_->room = bytes;
  files_->admits_full = admitted;
}

}  // namespace dimkey
