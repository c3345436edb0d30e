#include "coordinator/registry/tags.h"

#include <algorithm>

#include "base/log.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using Bundle = schema::Published::Reader;
using Version = schema::Tag::Version;

constexpr const char* kTagRecords = "tag/";
constexpr size_t kVersionsKept = 10;

constexpr size_t kListBytes = size_t{4} << 20;

std::string TargetOf(Bundle bundle) { return AsString(bundle.getTarget()); }
std::string_view DigestIn(Bundle bundle) { return AsView(bundle.getDigest()); }

}  // namespace

std::string Tags::RecordName(const std::string& name) const {
  return Cat(kTagRecords, team_, "/", name);
}

Parsed<schema::Tag> Tags::Read(const std::string& name, bool required) {
  const std::optional<std::string> record = store_.ReadRecord(RecordName(protocol::TagName(name)));
  Require(record || !required, "there is no tag '", name, "'; kiln tag list shows them");
  return Parsed<schema::Tag>(record ? *record : Draft<schema::Tag>().Bytes());
}

void Tags::Write(const std::string& name, const std::vector<Version::Reader>& versions,
                 uint64_t rolled_back) {
  Draft<schema::Tag> tag;
  tag->setName(name);
  tag->setRolledBack(rolled_back);
  auto list = tag->initVersions(std::min(versions.size(), kVersionsKept));
  for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, versions[i]);
  store_.WriteRecords({{RecordName(name), tag.Bytes()}});
  LogInfo("tag changed", {{"tag", name}, {"team", team_}});
}

void Tags::Push(const std::string& name, std::vector<Bundle> bundles, const Change& change) {
  std::ranges::sort(bundles, {}, TargetOf);
  const auto twin = std::ranges::adjacent_find(bundles, {}, TargetOf);
  if (twin != bundles.end())
    throw InvalidInput("a tag has one bundle for each target, and two are for ", TargetOf(*twin));
  Require(!bundles.empty() && bundles.size() <= protocol::kMaxBundlesPerTag, "a tag has from 1 to ",
          protocol::kMaxBundlesPerTag, " bundles");
  const Parsed<schema::Tag> old = Read(name, false);
  std::vector<Version::Reader> versions = ToVector(old->getVersions());
  if (std::ranges::count(versions, change.number, &Version::Reader::getChange) > 0 ||
      (!versions.empty() &&
       std::ranges::equal(bundles, ToVector(versions[0].getBundles()), {}, DigestIn, DigestIn)))
    return;
  Draft<Version> version;
  version->setTime(change.time.count());
  version->setBy(change.by);
  version->setChange(change.number);
  auto list = version->initBundles(bundles.size());
  for (uint32_t i = 0; i < list.size(); ++i) {
    list[i].setDigest(bundles[i].getDigest());
    list[i].setTarget(bundles[i].getTarget());
    list[i].setSourceDigest(bundles[i].getSourceDigest());
    list[i].setSize(bundles[i].getSize());
  }
  versions.insert(versions.begin(), version->asReader());
  Write(name, versions, old->getRolledBack());
}

void Tags::Point(const std::string& name, std::vector<Bundle> bundles, const Change& change) {
  const Parsed<schema::Tag> old = Read(name, false);
  const std::vector<Bundle> given = bundles;
  if (old->getVersions().size() > 0) {
    for (const Bundle other : old->getVersions()[0].getBundles()) {
      const auto may_stay_beside = [&](Bundle bundle) {
        return bundle.getTarget() != other.getTarget() &&
               bundle.getSourceDigest() == other.getSourceDigest();
      };
      if (!given.empty() && std::ranges::all_of(given, may_stay_beside)) bundles.push_back(other);
    }
  }
  Push(name, std::move(bundles), change);
}

void Tags::Copy(const std::string& name, const std::string& from, const Change& change) {
  Push(name, ToVector(Read(from, true)->getVersions()[0].getBundles()), change);
}

void Tags::RollBack(const std::string& name, uint64_t change) {
  const Parsed<schema::Tag> old = Read(name, true);
  if (old->getRolledBack() == change) return;
  std::vector<Version::Reader> versions = ToVector(old->getVersions());
  Require(versions.size() > 1, "the tag '", name, "' has no earlier version");
  versions.erase(versions.begin());
  Write(name, versions, change);
}

void Tags::Remove(const std::string& name) {
  store_.WriteRecords({{RecordName(protocol::TagName(name)), std::nullopt}});
  LogInfo("tag removed", {{"tag", name}, {"team", team_}});
}

void Tags::List(const std::string& prefix, const std::string& after,
                schema::FromCoordinator::Builder answer) {
  std::vector<std::string> records;
  size_t bytes = 0;
  store_.ForEachRecord(RecordName(prefix), [&](std::string_view rest, std::string_view record) {
    if (bytes < kListBytes && prefix + std::string(rest) > after)
      bytes += records.emplace_back(record).size();
  });
  auto list = answer.initTags(records.size());
  for (uint32_t i = 0; i < list.size(); ++i)
    list.setWithCaveats(i, *Parsed<schema::Tag>(records[i]));
}

void Tags::AddRoots(artifacts::Store& store, std::vector<Digest>& roots) {
  store.ForEachRecord(kTagRecords, [&](std::string_view path, std::string_view record) {
    const std::string team(path.substr(0, path.find('/')));
    const Parsed<schema::Tag> tag(record);
    for (const auto version : tag->getVersions()) {
      for (const Bundle bundle : version.getBundles())
        roots.push_back(protocol::PublishedKey(team, Digest::FromBytes(DigestIn(bundle))));
    }
  });
}

}  // namespace kiln::coordinator
