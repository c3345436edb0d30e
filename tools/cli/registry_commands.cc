// `kiln publish`, `fetch`, `tag` and `sign`.

#include <iostream>

#include "client/registry/fetch.h"
#include "client/registry/tags.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using artifacts::RemoteCache;
using client::Connect;
using client::Farm;
using client::RemoteArguments;

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

std::unique_ptr<RemoteCache> RemoteOf(const RemoteArguments& arguments) {
  return client::OpenRemoteCache(AsUsage([&] { return client::RemoteSettingsOf(arguments); }));
}

void Print(const client::Transfer& transfer, const std::string& name, const char* moved) {
  std::cout << transfer.digest.Hex() << "\n" << std::flush;
  std::cerr << Printable(Cat(name, "  ", transfer.target, ", ", SizeText(transfer.bytes), "; ",
                             SizeText(transfer.moved), " ", moved, "\n"));
}

Json RowsOf(const std::vector<client::TaggedBundle>& bundles) {
  Json rows = Json::array();
  for (const client::TaggedBundle& bundle : bundles) {
    rows.push_back(
        {{"tag", bundle.tag},
         {"age", bundle.age},
         {"target", bundle.target},
         {"digest", bundle.digest.Hex()},
         {"source_digest", bundle.source_digest.Hex()},
         {"bytes", bundle.bytes},
         {"time", TimeText(bundle.time)},
         {"by", bundle.by},
         {"targets", bundle.targets.empty() ? std::vector{bundle.target} : bundle.targets}});
  }
  return rows;
}

void PrintRows(const Json& rows) {
  PrintRecords(rows, {"tag", "age", "target", "bytes", "time", "by", "digest"}, "no tags");
}

int PrintTag(const std::string& name, Farm& farm) {
  PrintRows(RowsOf(client::BundlesOfTag(name, farm)));
  return kSuccess;
}

}  // namespace

int PublishCommand(const FarmArguments& arguments, const RemoteArguments& remote,
                   const std::vector<fs::path>& bundles, const fs::path& shared_weights,
                   const std::string& tag) {
  AsUsage([&] { return protocol::TagName(tag); });
  const std::unique_ptr<RemoteCache> cache = RemoteOf(remote);
  Farm farm = Connect(SettingsOf(arguments));
  for (const client::Transfer& transfer :
       client::Publish(bundles, shared_weights, tag, farm, cache.get()))
    Print(transfer, tag, "sent");
  return kSuccess;
}

int FetchCommand(const FarmArguments& arguments, const RemoteArguments& remote,
                 const FetchArguments& fetch) {
  const client::FetchOptions options{fetch.target, fetch.output, fetch.reuse,
                                     TrustedKeysOf(fetch.trusted), fetch.shared_weights};
  const std::unique_ptr<RemoteCache> cache = RemoteOf(remote);
  const DeferredInterrupts deferred;
  Farm farm = Connect(cache ? SettingsOf(arguments) : OfExistingStore(arguments));
  Print(client::Fetch(fetch.name, options, farm, cache.get()), fetch.output.string(), "received");
  return kSuccess;
}

int ListTagsCommand(const FarmArguments& arguments, const std::string& prefix, bool history,
                    bool json) {
  Farm farm = Connect(OfExistingStore(arguments));
  const Json rows = RowsOf(client::ListTags(prefix, history, farm));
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
  Farm farm = Connect(OfExistingStore(arguments));
  digests.empty() ? client::CopyTag(tag, to[0], farm) : client::PointTag(tag, digests, farm);
  return PrintTag(tag, farm);
}

int RollBackTagCommand(const FarmArguments& arguments, const std::string& tag) {
  Farm farm = Connect(OfExistingStore(arguments));
  client::RollBackTag(tag, farm);
  return PrintTag(tag, farm);
}

int RemoveTagCommand(const FarmArguments& arguments, const std::string& tag) {
  Farm farm = Connect(OfExistingStore(arguments));
  client::RemoveTag(tag, farm);
  return kSuccess;
}

int SignCommand(const fs::path& path, const fs::path& shared_weights, const fs::path& key,
                const fs::path& output) {
  const protocol::SigningKey signer = AsUsage([&] { return protocol::SigningKey::Read(key); });
  const std::string signed_by =
      client::SignBundle(path, shared_weights, signer, output.empty() ? path : output);
  std::cerr << "signed by " << signed_by << "\n";
  return kSuccess;
}

}  // namespace kiln::cli
