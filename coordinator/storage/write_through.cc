#include "coordinator/storage/write_through.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/message.h"

namespace kiln::coordinator {
namespace {

constexpr size_t kEntriesPerBatch = 128;
constexpr uint64_t kBytesPerBatch = uint64_t{32} << 20;

// Takes keys from the front of `queue` until their entries make a batch. `wanted` says which count.
std::vector<artifacts::KeyedEntry> TakeBatch(
    artifacts::Store& store, std::deque<Digest>& queue,
    const std::function<bool(const Digest&, const std::optional<artifacts::Entry>&)>& wanted) {
  std::vector<artifacts::KeyedEntry> batch;
  for (uint64_t bytes = 0;
       !queue.empty() && batch.size() < kEntriesPerBatch && bytes < kBytesPerBatch;) {
    const Digest key = queue.front();
    queue.pop_front();
    std::optional<artifacts::Entry> entry = store.Peek(key);
    if (wanted(key, entry) && std::ranges::count(batch, key, &artifacts::KeyedEntry::key) == 0)
      bytes += batch.emplace_back(key, std::move(entry.value())).entry.size;
  }
  return batch;
}

}  // namespace

struct WriteThrough::Item {
  artifacts::KeyedEntry keyed;
  std::optional<std::string> bytes;  // If it stays unset, the content is lost.
  bool is_done = false;
};

void WriteThrough::Advance() try {
  const artifacts::Backlog& backlog = store_.backlog();
  if (writing_ == 0 && !backlog.unwritten.empty() && bucket_.is_ready()) Write();
  if (!loading_ && !backlog.unloaded.empty() && bucket_.is_ready()) Load();
} catch (...) {
  if (!CurrentError().is_wait()) LogWarning("store failed", {{"error", CurrentError().what()}});
}

void WriteThrough::Write() {
  const auto items = std::make_shared<std::vector<Item>>();
  for (artifacts::KeyedEntry& keyed :
       TakeBatch(store_, store_.backlog().unwritten,
                 [](const Digest&, const auto& entry) { return entry && !entry->object; })) {
    keyed.entry.object = bucket_.Reserve();
    items->emplace_back(keyed, store_.ContentInDatabase(keyed.entry));
  }
  if (items->empty()) return;
  writing_ = items->size();
  background_.Run(
      [items, &objects = bucket_.objects(), &blobs = store_.blobs()] {
        objects.ForEach(items->size(), [&](size_t i) {
          auto& [keyed, bytes, is_done] = (*items)[i];
          if (!bytes || DigestOf(*bytes) != keyed.entry.digest)
            bytes = blobs.Get(keyed.entry.digest);
          if (bytes) objects.Put({keyed.key, keyed.entry.object}, *bytes);
          is_done = true;
        });
      },
      [this, items](const std::optional<Error>& error) {
        writing_ = 0;
        EndWriting(*items);
        if (!error) progressed_();
      });
}

void WriteThrough::EndWriting(const std::vector<Item>& items) {
  for (const auto& [keyed, bytes, is_done] : std::views::reverse(items)) {
    if (!is_done) store_.backlog().unwritten.push_front(keyed.key);
    if (is_done) bytes ? store_.NoteWritten(keyed) : store_.DropDamaged(keyed.entry.digest);
    bucket_.Release({keyed.key, keyed.entry.object});
  }
  // A client is counting on a lost upload. In a new term it sends that again.
  if (std::ranges::any_of(items, [](const Item& item) {
        return item.is_done && !item.bytes && item.keyed.entry.provenance.is_upload();
      }))
    store_.mirror()->StepDown("its disk has lost an upload");
}

void WriteThrough::Load() {
  artifacts::Backlog& backlog = store_.backlog();
  const auto items = std::make_shared<std::vector<Item>>();
  for (artifacts::KeyedEntry& keyed :
       TakeBatch(store_, backlog.unloaded, [&](const Digest& key, const auto& entry) {
         if (!entry || !entry->object) backlog.loading.erase(key);
         return entry && entry->object;
       }))
    items->emplace_back(std::move(keyed));
  loading_ = true;
  background_.Run(
      [items, &objects = bucket_.objects()] {
        objects.ForEach(items->size(), [&](size_t i) {
          auto& [keyed, bytes, is_done] = (*items)[i];
          bytes = objects.Get(keyed.key, keyed.entry);
          is_done = true;
        });
      },
      [this, items](const std::optional<Error>& error) {
        loading_ = false;
        EndLoading(*items);
        if (!error) progressed_();
      });
}

// What has not come is asked for again by whoever still wants it.
void WriteThrough::EndLoading(const std::vector<Item>& items) {
  for (const Item& item : items) store_.backlog().loading.erase(item.keyed.key);
  for (const auto& [keyed, bytes, is_done] : items) {
    if (bytes) store_.NoteLoaded(keyed, *bytes);
  }
  for (const auto& [keyed, bytes, is_done] : items) {
    if (is_done && !bytes) bucket_.NoteLost({keyed.key, keyed.entry.object});
  }
}

}  // namespace kiln::coordinator
