#include "artifacts/store/objects.h"

#include <charconv>
#include <format>

#include "base/message.h"
#include "base/parallel.h"

namespace kiln::artifacts {
namespace {

// This object's name gives the version of the folder's layout.
constexpr const char* kMarkerObject = "/version-1";
constexpr const char* kProbeObject = "/probe-";
constexpr const char* kObjectFolder = "/objects";

std::string TextOf(const ObjectName& name) {
  return std::format("{}-{:x}-{:x}", name.key.Hex(), name.id.epoch, name.id.serial);
}

std::string PathIn(const std::string& folder, const ObjectName& name) {
  return Cat(folder, kObjectFolder, "/", TextOf(name));
}

// Returns nothing for a name that Kiln did not make.
std::optional<ObjectName> ObjectNamed(std::string_view text) {
  const size_t first = text.find('-');
  const size_t last = text.rfind('-');
  const std::optional<Digest> key = Digest::FromText(text.substr(0, first));
  if (!key || first == last) return std::nullopt;
  ObjectName name{*key};
  std::from_chars(text.begin() + first + 1, text.begin() + last, name.id.epoch, 16);
  std::from_chars(text.begin() + last + 1, text.end(), name.id.serial, 16);
  return name.id && TextOf(name) == text ? std::optional(name) : std::nullopt;
}

}  // namespace

// Call this only inside a catch block.
Error Objects::Fail() {
  const std::scoped_lock lock(mutex_);
  folder_.clear();
  outage_ = Cat("the bucket ", bucket_->name(), " is away: ", CurrentError().what());
  return MustWait(outage_);
}

template <typename Request>
auto Objects::Guarded(const Request& request) {
  std::unique_lock lock(mutex_);
  if (folder_.empty())
    throw MustWait(outage_.empty() ? "the bucket has not answered yet" : outage_);
  const std::string folder = folder_;
  lock.unlock();
  try {
    return request(folder);
  } catch (...) {
    throw Fail();
  }
}

// A wrong bucket lacks every object. That must look like an outage, and not like their loss.
void Objects::RequireMarker(const std::string& folder) {
  if (!bucket_->Has(folder + kMarkerObject))
    throw Transient("it has no ", folder, kMarkerObject, ", so it is not this farm's");
}

void Objects::Probe(const std::string& folder, Use use) try {
  if (use != Use::kCreate) RequireMarker(folder);
  // An outage may be one of writes alone.
  if (use != Use::kRead && !is_ready()) bucket_->Put(folder + kMarkerObject, "Kiln\n");
  std::unique_lock lock(mutex_);
  if (use != Use::kRead && !enforced_) {
    lock.unlock();
    const Checksum enforced = bucket_->EnforcedChecksum(folder + kProbeObject + RandomName());
    lock.lock();
    enforced_ = enforced;
  }
  if (use != Use::kCreate) folder_ = folder;
  outage_.clear();
} catch (...) {
  throw Fail();
}

bool Objects::is_ready() const {
  const std::scoped_lock lock(mutex_);
  return !folder_.empty();
}

std::string Objects::outage() const {
  const std::scoped_lock lock(mutex_);
  return outage_;
}

Checksum Objects::enforced() const {
  const std::scoped_lock lock(mutex_);
  if (!enforced_) throw MustWait(outage_.empty() ? "the bucket has not answered yet" : outage_);
  return *enforced_;
}

void Objects::ForEach(size_t count, const std::function<void(size_t)>& work) const {
  InParallel(count, bucket_->parallelism(), work);
}

std::optional<std::string> Objects::Get(const Digest& key, const Entry& entry) {
  return Guarded([&](const std::string& folder) {
    std::optional<std::string> bytes =
        bucket_->Get(PathIn(folder, {key, entry.object}), entry.size);
    if (!bytes) RequireMarker(folder);
    if (bytes && DigestOf(*bytes) != entry.digest) bytes.reset();
    return bytes;
  });
}

bool Objects::Has(const ObjectName& name) {
  return Guarded([&](const std::string& folder) {
    const bool found = bucket_->Has(PathIn(folder, name));
    if (!found) RequireMarker(folder);
    return found;
  });
}

void Objects::Put(const ObjectName& name, std::string_view bytes) {
  Guarded([&](const std::string& folder) { bucket_->Put(PathIn(folder, name), bytes); });
}

void Objects::Remove(const ObjectName& name) {
  Guarded([&](const std::string& folder) { bucket_->Remove(PathIn(folder, name)); });
}

std::optional<std::vector<ObjectName>> Objects::List(std::string& cursor) {
  const std::vector<std::string> texts = Guarded(
      [&](const std::string& folder) { return bucket_->List(folder + kObjectFolder, cursor); });
  if (texts.empty()) return std::nullopt;
  cursor = texts.back();
  std::vector<ObjectName> names;
  for (const std::string& text : texts) {
    if (const std::optional<ObjectName> name = ObjectNamed(text)) names.push_back(*name);
  }
  return names;
}

Link Objects::LinkToGet(const ObjectName& name) {
  return Guarded(
      [&](const std::string& folder) { return bucket_->LinkToGet(PathIn(folder, name)); });
}

Link Objects::LinkToPut(const ObjectName& name, const ExpectedBody& body) {
  return Guarded(
      [&](const std::string& folder) { return bucket_->LinkToPut(PathIn(folder, name), body); });
}

}  // namespace kiln::artifacts
