#include "runtime/shared_weight.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>
#include <tuple>

#include "base/checksum.h"
#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/sections.h"

namespace kiln::runtime {
namespace {

// The weights that are open in this process, by their device, inode, name and checksum.
class OpenWeights {
 public:
  using Key = std::tuple<dev_t, ino_t, std::string, uint64_t>;

  std::shared_ptr<const SharedWeight> Find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = weights_.find(key);
    return found == weights_.end() ? nullptr : found->second.lock();
  }

  // Returns the weight that another thread has put in place of `stale` meanwhile, or else `made`.
  std::shared_ptr<const SharedWeight> Add(const Key& key, std::shared_ptr<const SharedWeight> made,
                                          const SharedWeight* stale) {
    const std::scoped_lock lock(mutex_);
    if (weights_.size() > 2 * last_swept_) {
      std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
      last_swept_ = weights_.size();
    }
    std::weak_ptr<const SharedWeight>& entry = weights_[key];
    if (auto other = entry.lock(); other && other.get() != stale) return other;
    entry = made;
    return made;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const SharedWeight>> weights_;
  size_t last_swept_ = 0;  // How many entries were left when the closed ones were last dropped.
};

}  // namespace

WeightFolder::WeightFolder(const std::filesystem::path& path)
    : path(path), descriptor(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor.get() < 0) {
    throw InvalidInput("cannot open its shared weights in ", path.string(), ": ", ErrnoText(),
                       "; set KILN_SHARED_WEIGHTS if they are elsewhere");
  }
}

SharedWeight::SharedWeight(std::shared_ptr<const WeightFolder> folder, const std::string& name,
                           uint64_t checksum)
    : folder_(std::move(folder)), path_(folder_->path / name), checksum_(checksum) {
  try {
    bytes_ = file_.emplace(path_).bytes();
  } catch (const Error& error) {
    throw error.In("the shared weight " + path_.string());
  }
  if (file_->is_copy()) {
    char* start = copy_.Reserve(std::ssize(bytes_));
    bytes_ = {start, bytes_.copy(start, bytes_.size())};
    file_.reset();
    Verify();
    return;
  }
  file_->WatchByName(folder_->descriptor.get());
  stamp_ = file_->first_stamp();
  is_mapped_ = true;
}

std::shared_ptr<const SharedWeight> SharedWeight::Open(
    const std::shared_ptr<const WeightFolder>& folder, schema::SharedWeights::File::Reader wanted,
    uint64_t bytes, bool check) {
  // It is never destroyed, because a thread may open a bundle while the process exits.
  static auto& open_weights = *new OpenWeights;
  const std::string name = protocol::WeightFileName(AsView(wanted.getDigest()));
  struct stat status{};
  if (fstatat(folder->descriptor.get(), name.c_str(), &status, 0) != 0) {
    const std::string cause = errno == ENOENT ? " is missing" : ": " + ErrnoText();
    throw InvalidInput("the shared weight ", (folder->path / name).string(), cause);
  }
  const OpenWeights::Key key(status.st_dev, status.st_ino, name, wanted.getChecksum());
  std::shared_ptr<const SharedWeight> weight = open_weights.Find(key);
  if (weight) weight->Look();
  if (!weight || weight->is_damaged_) {
    weight = open_weights.Add(
        key,
        std::shared_ptr<const SharedWeight>(new SharedWeight(folder, name, wanted.getChecksum())),
        weight.get());
  }
  Require(weight->bytes_.size() == bytes, "the shared weight ", weight->path_.string(),
          " is damaged: it has ", weight->bytes_.size(), " bytes, and not ", bytes);
  const std::scoped_lock lock(weight->mutex_);
  if (check && !weight->is_verified_) weight->Verify();
  Require(!weight->is_damaged_, "the shared weight ", weight->path_.string(),
          " is damaged: it does not match its checksum");
  return weight;
}

uint64_t SharedWeight::Disturbances() const {
  const uint64_t count = disturbances_;
  if (is_damaged_) {
    throw InvalidInput(
        "the shared weight ", path_.string(),
        " was overwritten while it was open; put it back, and open the bundle again");
  }
  return count;
}

bool SharedWeight::IsDisturbed() const {
  return is_mapped_ && !is_damaged_ && (file_->is_lost() || file_->Stamp() != stamp_);
}

// The count rises both before and after the check. So a reader notices even if it took the count
// during the check, or looks at it again as soon as the damage is known.
uint64_t SharedWeight::Look() const {
  if (!IsDisturbed()) return disturbances_;
  const std::scoped_lock lock(mutex_);
  if (!IsDisturbed()) return disturbances_;
  const uint64_t stamp = file_->SettledStamp();
  ++disturbances_;
  Verify();
  ++disturbances_;
  stamp_ = stamp;
  return disturbances_;
}

void SharedWeight::Verify() const {
  if (ChecksumOf(bytes_) != checksum_ || (file_ && file_->is_lost())) is_damaged_ = true;
  is_verified_ = true;
}

void SharedWeight::Copy() const {
  const std::scoped_lock lock(mutex_);
  if (!is_mapped_) return;
  file_->CopyAllBut({});
  ++disturbances_;
  Verify();
  ++disturbances_;
  is_mapped_ = false;
}

const void* SharedWeight::OnDevice(int gpu, const DeviceCopies::Load& load) const {
  return on_devices_.On(gpu, [&] {
    const uint64_t before = Disturbances();
    std::shared_ptr<const void> made = load();
    if (Look() != before) throw Transient("the shared weight's file was disturbed");
    return made;
  });
}

}  // namespace kiln::runtime
