#include "coordinator/registry/tags.h"

#include <algorithm>

#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using Bundle = schema::Published::Reader;
using Version = schema::Tag::Version;

constexpr const char* kTagRecords = "tag/";
constexpr size_t kVersionsKept = 10;

constexpr size_t kListBytes = size_t{4} << 20;
constexpr size_t kTagsShown = 200;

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
                 uint64_t rolled_back, const Change& change, const char* verb) {
  Draft<schema::Tag> tag;
  tag->setName(name);
  tag->setRolledBack(rolled_back);
  auto list = tag->initVersions(std::min(versions.size(), kVersionsKept));
  for (uint32_t i = 0; i < list.size(); ++i) list.setWithCaveats(i, versions[i]);
  std::vector<std::string> digests;
  for (const Bundle bundle : versions[0].getBundles())
    digests.push_back(Digest::FromBytes(DigestIn(bundle)).Hex());
  WriteChange(store_, {{RecordName(name), tag.Bytes()}}, change.author,
              {"tag changed", "tag", name, team_, Cat(verb, " to ", Join(digests)), change.number});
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
  version->setBy(change.author.key);
  version->setChange(change.number);
  auto list = version->initBundles(bundles.size());
  for (uint32_t i = 0; i < list.size(); ++i) {
    list[i].setDigest(bundles[i].getDigest());
    list[i].setTarget(bundles[i].getTarget());
    list[i].setSourceDigest(bundles[i].getSourceDigest());
    list[i].setSize(bundles[i].getSize());
    if (bundles[i].hasTargets()) list[i].setTargets(bundles[i].getTargets());
  }
  versions.insert(versions.begin(), version->asReader());
  Write(name, versions, old->getRolledBack(), change, "moved");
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

void Tags::RollBack(const std::string& name, const Change& change) {
  const Parsed<schema::Tag> old = Read(name, true);
  if (old->getRolledBack() == change.number) return;
  std::vector<Version::Reader> versions = ToVector(old->getVersions());
  Require(versions.size() > 1, "the tag '", name, "' has no earlier version");
  versions.erase(versions.begin());
  Write(name, versions, change.number, change, "rolled back");
}

void Tags::Remove(const std::string& name, const Change& change) {
  const std::string record = RecordName(protocol::TagName(name));
  if (store_.ReadRecord(record))
    WriteChange(store_, {{record, std::nullopt}}, change.author,
                {"tag removed", "tag", name, team_, "", change.number});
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

void Tags::AddNeeds(artifacts::Store& store, std::vector<Need>& needs) {
  store.ForEachRecord(kTagRecords, [&](std::string_view path, std::string_view record) {
    const std::string team(path.substr(0, path.find('/')));
    const Parsed<schema::Tag> tag(record);
    for (bool earlier = false; const auto version : tag->getVersions()) {
      for (const Bundle bundle : version.getBundles()) {
        needs.emplace_back(team,
                           (earlier ? "an earlier version of the tag " : "the tag ") +
                               AsString(tag->getName()) + " has lost its bundle for " +
                               TargetOf(bundle) + "; publish it again",
                           protocol::PublishedKey(team, Digest::FromBytes(DigestIn(bundle))));
      }
      earlier = true;
    }
  });
}

void Tags::WriteLatest(artifacts::Store& store, const Caller& caller,
                       schema::Overview::Builder out) {
  std::vector<std::pair<std::string, Parsed<schema::Tag>>> tags;
  store.ForEachRecord(
      Cat(kTagRecords, caller.all_teams ? "" : caller.team + "/"),
      [&](std::string_view path, std::string_view record) {
        tags.emplace_back(caller.all_teams ? path.substr(0, path.find('/')) : caller.team, record);
      });
  std::ranges::stable_sort(tags, std::greater(), [](const auto& each) {
    return each.second->getVersions()[0].getTime();
  });
  auto list = out.initTags(std::min(tags.size(), kTagsShown));
  for (uint32_t i = 0; i < list.size(); ++i) {
    list[i].setTeam(tags[i].first);
    list[i].setTag(*tags[i].second);
  }
}

}  // namespace kiln::coordinator
