// `kiln publish`, `fetch`, `tag` and `sign`.

#include <iostream>

#include "artifacts/atomic_file.h"
#include "coordinator/status_json.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"
#include "tools/client/registry.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::chrono::seconds kRemotePatience(60);

std::unique_ptr<RemoteCache> RemoteOf(const RemoteArguments& arguments) {
  const std::string settings = RemoteSettingsOf(arguments);
  if (settings.empty()) return nullptr;
  return std::make_unique<RemoteCache>(*Parsed<schema::RemoteCache>(settings), kRemotePatience);
}

void Print(const Transfer& transfer, const std::string& name, const char* moved) {
  std::cout << transfer.digest.Hex() << "\n" << std::flush;
  std::cerr << Printable(Cat(name, "  ", transfer.target, ", ", SizeText(transfer.bytes), "; ",
                             SizeText(transfer.moved), " ", moved, "\n"));
}

// One for each bundle. Version 0 is the present one.
void AddRows(schema::Tag::Reader tag, bool history, Json& rows) {
  for (uint32_t age = 0; age < tag.getVersions().size() && (history || age == 0); ++age) {
    const auto version = tag.getVersions()[age];
    for (const auto bundle : version.getBundles()) {
      rows.push_back({{"tag", AsString(tag.getName())},
                      {"age", age},
                      {"target", AsString(bundle.getTarget())},
                      {"digest", Digest::FromBytes(AsView(bundle.getDigest())).Hex()},
                      {"source_digest", Digest::FromBytes(AsView(bundle.getSourceDigest())).Hex()},
                      {"bytes", bundle.getSize()},
                      {"time", TimeJson(version.getTime())},
                      {"by", AsString(version.getBy())}});
    }
  }
}

void PrintRows(const Json& rows) {
  PrintRecords(rows, {"tag", "age", "target", "bytes", "time", "by", "digest"}, "no tags");
}

int PrintTag(const std::string& name, Farm& farm) {
  Json rows = Json::array();
  AddRows(*TagNamed(name, farm), false, rows);
  PrintRows(rows);
  return kSuccess;
}

}  // namespace

int PublishCommand(const FarmArguments& arguments, const RemoteArguments& remote,
                   const std::vector<fs::path>& bundles, const std::string& tag) {
  AsUsage([&] { return TagName(tag); });
  const std::unique_ptr<RemoteCache> cache = RemoteOf(remote);
  Farm farm(SettingsOf(arguments));
  for (const Transfer& transfer : Publish(bundles, tag, farm, cache.get()))
    Print(transfer, tag, "sent");
  return kSuccess;
}

int FetchCommand(const FarmArguments& arguments, const RemoteArguments& remote,
                 const FetchArguments& fetch) {
  const FetchOptions options{fetch.target, fetch.output, fetch.reuse, TrustedKeysOf(fetch.trusted)};
  const std::unique_ptr<RemoteCache> cache = RemoteOf(remote);
  const DeferredInterrupts deferred;
  Farm farm(cache ? SettingsOf(arguments) : OfExistingStore(arguments));
  Print(Fetch(fetch.name, options, farm, cache.get()), fetch.output.string(), "received");
  return kSuccess;
}

int ListTagsCommand(const FarmArguments& arguments, const std::string& prefix, bool history,
                    bool json) {
  Farm farm(OfExistingStore(arguments));
  Json rows = Json::array();
  ForEachTag(prefix, farm, [&](schema::Tag::Reader tag) { AddRows(tag, history, rows); });
  json ? PrintJson({{"tags", rows}}) : PrintRows(rows);
  return kSuccess;
}

int MoveTagCommand(const FarmArguments& arguments, const std::string& tag,
                   const std::vector<std::string>& to) {
  std::vector<Digest> digests;
  for (const std::string& word : to) {
    if (const std::optional<Digest> digest = Digest::FromText(word)) digests.push_back(*digest);
  }
  if (to.size() > 1 && digests.size() < to.size())
    throw UsageError("a tag moves to one other tag, or to digests");
  Farm farm(OfExistingStore(arguments));
  digests.empty() ? ChangeTag(tag, farm, [&](auto request) { request.setCopy(to[0]); })
                  : PointTag(tag, digests, farm);
  return PrintTag(tag, farm);
}

int RollBackTagCommand(const FarmArguments& arguments, const std::string& tag) {
  Farm farm(OfExistingStore(arguments));
  ChangeTag(tag, farm, [](auto request) { request.setRollBack(); });
  return PrintTag(tag, farm);
}

int RemoveTagCommand(const FarmArguments& arguments, const std::string& tag) {
  Farm farm(OfExistingStore(arguments));
  TagNamed(tag, farm);
  ChangeTag(tag, farm, [](auto request) { request.setRemove(); });
  return kSuccess;
}

int SignCommand(const fs::path& path, const fs::path& key, const fs::path& output) {
  const SigningKey signer = AsUsage([&] { return SigningKey::Read(key); });
  const Bundle bundle(path);
  const std::string_view content = bundle.layout().content;
  const std::string seal = signer.Seal(kBundlePurpose, content);
  AtomicFile file(output.empty() ? path : output);
  file.Append(content);
  file.Append(seal);
  file.Commit();
  std::cerr << "signed by " << SignerOf(seal) << "\n";
  return kSuccess;
}

}  // namespace kiln
