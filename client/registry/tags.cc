#include "client/registry/tags.h"

#include <functional>

namespace kiln::client {
namespace {

// Asks for the tags that sort after `after`. The answer holds as many of them as fit.
Farm::Answer AskForTags(const std::string& prefix, const std::string& after, Farm& farm) {
  return farm.Ask(ToRegistry([&](auto request) {
    request.setTag(prefix);
    request.setList(after);
  }));
}

void AddBundles(schema::Tag::Reader tag, bool history, std::vector<TaggedBundle>& bundles) {
  for (uint32_t age = 0; age < tag.getVersions().size() && (history || age == 0); ++age) {
    const auto version = tag.getVersions()[age];
    for (const auto bundle : version.getBundles()) {
      bundles.push_back({.tag = AsString(tag.getName()),
                         .age = age,
                         .target = AsString(bundle.getTarget()),
                         .digest = Digest::FromBytes(AsView(bundle.getDigest())),
                         .source_digest = Digest::FromBytes(AsView(bundle.getSourceDigest())),
                         .bytes = bundle.getSize(),
                         .time = WallTime(version.getTime()),
                         .by = AsString(version.getBy()),
                         .targets = TargetsOf(bundle)});
    }
  }
}

void ChangeTag(const std::string& tag, Farm& farm,
               const std::function<void(schema::RegistryRequest::Builder)>& fill) {
  farm.Ask(ToRegistry([&](schema::RegistryRequest::Builder request) {
    request.setTag(tag);
    request.setChange(RandomId());
    fill(request);
  }));
}

}  // namespace

std::vector<std::string> TargetsOf(schema::Published::Reader bundle) {
  std::vector<std::string> targets;
  for (const auto target : bundle.getTargets()) targets.push_back(AsString(target));
  return targets;
}

std::vector<TaggedBundle> ListTags(const std::string& prefix, bool history, Farm& farm) {
  std::vector<TaggedBundle> bundles;
  for (std::string last;;) {
    const Farm::Answer answer = AskForTags(prefix, last, farm);
    if (answer->getTags().size() == 0) return bundles;
    for (const auto tag : answer->getTags()) {
      AddBundles(tag, history, bundles);
      last = AsString(tag.getName());
    }
  }
}

std::vector<TaggedBundle> BundlesOfTag(const std::string& tag, Farm& farm) {
  const Farm::Answer answer = AskForTags(protocol::TagName(tag), "", farm);
  const auto tags = answer->getTags();
  Require(tags.size() > 0 && AsString(tags[0].getName()) == tag, "there is no tag '", tag,
          "'; kiln tag list shows them");
  std::vector<TaggedBundle> bundles;
  AddBundles(tags[0], false, bundles);
  return bundles;
}

void PointTag(const std::string& tag, const std::vector<Digest>& bundles, Farm& farm) {
  ChangeTag(tag, farm, [&](schema::RegistryRequest::Builder request) {
    auto list = request.initPoint(bundles.size());
    for (uint32_t i = 0; i < list.size(); ++i) list.set(i, AsData(bundles[i].view()));
  });
}

void CopyTag(const std::string& tag, const std::string& from, Farm& farm) {
  ChangeTag(tag, farm, [&](auto request) { request.setCopy(from); });
}

void RollBackTag(const std::string& tag, Farm& farm) {
  ChangeTag(tag, farm, [](auto request) { request.setRollBack(); });
}

void RemoveTag(const std::string& tag, Farm& farm) {
  BundlesOfTag(tag, farm);
  ChangeTag(tag, farm, [](auto request) { request.setRemove(); });
}

}  // namespace kiln::client
