#include "coordinator/storage/bucket_keeper.h"

#include <algorithm>

#include "base/log.h"

namespace kiln::coordinator {
namespace {

using artifacts::ObjectName;
using artifacts::Objects;

constexpr std::chrono::seconds kProbeInterval(5);
constexpr std::chrono::seconds kProbeIntervalInOutage(1);
constexpr std::chrono::seconds kLossRemembered(10);
constexpr size_t kObjectsRemovedAtOnce = 256;

// Without a ledger, the store's lock keeps all others out, so one epoch is enough.
uint64_t EpochOf(artifacts::Store& store) {
  return store.mirror() != nullptr ? store.mirror()->lease().epoch : 1;
}

}  // namespace

BucketKeeper::BucketKeeper(artifacts::Store& store, Background& background,
                           const artifacts::BucketOpener& open, std::function<void()> is_back)
    : store_(store), background_(background), is_back_(std::move(is_back)), epoch_(EpochOf(store)) {
  if (open) objects_.emplace(open(stop_.get_token()));
}

Objects& BucketKeeper::objects() {
  if (!objects_)
    throw Transient(
        "the store keeps these weights in a bucket; start kiln coordinator with --blobs");
  return *objects_;
}

artifacts::ObjectId BucketKeeper::Reserve() {
  return {epoch_, *reserved_.insert(RandomId()).first};
}

void BucketKeeper::Release(const ObjectName& name) {
  reserved_.erase(name.id.serial);
  if (!IsInUse(name)) store_.backlog().unused.push_back(name);
}

// An object of a later epoch is another leader's business. While an entry has no object, a ledger
// may still have the one that it had before.
bool BucketKeeper::IsInUse(const ObjectName& name) {
  if (name.id.epoch > epoch_ || reserved_.contains(name.id.serial)) return true;
  const std::optional<artifacts::Entry> entry = store_.Peek(name.key);
  return entry && (entry->object == name.id || (!entry->object && store_.mirror() != nullptr));
}

void BucketKeeper::NoteLost(const ObjectName& name) {
  if (epoch_ != 0) return store_.DropLost(name);
  loss_forgotten_ = now_ + kLossRemembered;
  throw MustWait("an object is missing from the bucket");
}

void BucketKeeper::Probe() {
  const std::optional<std::string> known = store_.ReadRecord(artifacts::kBucketRecord);
  if (!known && epoch_ == 0) return;
  const Objects::Use use = epoch_ == 0 ? Objects::Use::kRead
                           : known     ? Objects::Use::kWrite
                                       : Objects::Use::kCreate;
  probing_ = true;
  probed_ = now_;
  background_.Run(
      [this, use, folder = known.value_or(new_folder_)] { objects_->Probe(folder, use); },
      [this, use, was_ready = is_ready()](const std::optional<Error>& error) {
        probing_ = false;
        if (error) return;
        if (use == Objects::Use::kCreate) {
          store_.WriteRecords({{artifacts::kBucketRecord, new_folder_}});
          return Probe();
        }
        if (was_ready) return;
        if (epoch_ != 0 && objects_->enforced() == artifacts::Checksum::kNone)
          LogWarning("uploads relayed", {{"cause", "the bucket enforces no checksum on a link"}});
        is_back_();
      });
}

void BucketKeeper::Tick(std::chrono::milliseconds now) {
  now_ = now;
  if (!objects_) return store_.backlog().unused.clear();
  if (const std::string cause = outage(); cause.empty() != logged_outage_.empty()) {
    cause.empty() ? LogInfo("bucket back") : LogWarning("bucket away", {{"cause", cause}});
    logged_outage_ = cause;
  }
  if (!probing_ &&
      (!probed_ || now - *probed_ >= (is_ready() ? kProbeInterval : kProbeIntervalInOutage)))
    Probe();
  if (removing_ || !is_ready() || store_.backlog().unused.empty()) return;
  removing_ = true;
  background_.Start(RemoveUnused(), [this](const std::optional<Error>&) { removing_ = false; });
}

// The objects of a batch that fails become orphans.
artifacts::Task BucketKeeper::RemoveUnused() {
  for (std::vector<ObjectName>& unused = store_.backlog().unused; !unused.empty();) {
    const auto first =
        unused.end() - std::min<ptrdiff_t>(std::ssize(unused), kObjectsRemovedAtOnce);
    std::vector<ObjectName> names(first, unused.end());
    unused.erase(first, unused.end());
    std::erase_if(names, [&](const ObjectName& name) { return IsInUse(name); });
    store_.Flush();
    store_.Confirm();
    co_yield artifacts::Task::Work(
        [&] { objects_->ForEach(names.size(), [&](size_t i) { objects_->Remove(names[i]); }); });
  }
}

artifacts::Task BucketKeeper::RemoveOrphans() {
  if (!objects_) co_return;
  std::optional<std::vector<ObjectName>> names;
  std::string cursor;
  do {
    co_yield RemoveUnused();
    co_yield artifacts::Task::Work([&] { names = objects_->List(cursor); });
    for (const ObjectName& name : names.value_or(std::vector<ObjectName>())) {
      if (!IsInUse(name)) store_.backlog().unused.push_back(name);
    }
  } while (names);
}

artifacts::Task BucketKeeper::Verify() {
  if (!objects_) co_return;
  for (auto slice = store_.Slice({}); !slice.empty(); slice = store_.Slice(slice.back().key)) {
    std::vector<uint8_t> is_lost(slice.size());
    co_yield artifacts::Task::Work([&] {
      objects_->ForEach(slice.size(), [&](size_t i) {
        const auto& [key, entry] = slice[i];
        is_lost[i] = entry.object && !objects_->Has({key, entry.object}) ? 1 : 0;
      });
    });
    for (size_t i = 0; i < slice.size(); ++i) {
      if (is_lost[i] != 0) store_.DropLost({slice[i].key, slice[i].entry.object});
    }
  }
  co_yield RemoveOrphans();
}

}  // namespace kiln::coordinator
