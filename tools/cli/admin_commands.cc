// `kiln keys` and `kiln store`.

#include <iostream>
#include <thread>

#include "artifacts/atomic_file.h"
#include "coordinator/access.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"
#include "tools/client/backup.h"
#include "tools/client/key_file.h"
#include "tools/client/store_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::chrono::milliseconds kReclaimPoll(100);

Farm::Answer Stats(Farm& farm) {
  return farm.Ask(AsAdmin([](auto request) { request.setStats(); }));
}

Farm::Answer Keys(Farm& farm) {
  return farm.Ask(AsAdmin([](auto request) { request.setListKeys(); }));
}

std::string Entries(uint64_t count) { return Cat(count, count == 1 ? " entry" : " entries"); }

int PrintRemoved(const Farm::Answer& answer) {
  std::cout << "removed " << Entries(answer->getRemoved().getEntries()) << ", "
            << SizeText(answer->getRemoved().getBytes()) << "\n";
  return kSuccess;
}

}  // namespace

// The file comes first, so that the farm never trusts a key that nobody has.
int CreateKeyCommand(const FarmArguments& arguments, const std::string& name, schema::Role role,
                     const std::vector<std::string>& trusted_by, fs::path file) {
  if (!trusted_by.empty() && role != schema::Role::WORKER)
    throw UsageError("--trusted-by is for the keys of workers");
  if (file.empty()) file = name + ".key";
  const std::string team = arguments.team.empty() ? kDefaultTeam : arguments.team;
  Farm farm(SettingsOf(arguments));
  const KeyFile key{AsString(Keys(farm)->getKeys().getFarm()), NewKeyPair()};
  WriteKeyFile(
      file, key,
      Cat("The Kiln key ", name, ": ", NameOf(role), ", team ", team, ". Keep it secret."));
  try {
    farm.Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
      auto added = request.initAddKey();
      added.setName(name);
      added.setRole(role);
      added.setTeam(team);
      added.setPublicKey(key.own.public_key);
      added.setTokenDigest(AsData(DigestOf(TokenOf(key.own)).view()));
      Fill(added.initTrustedBy(trusted_by.size()), trusted_by);
    }));
  } catch (const Error&) {
    fs::remove(file);
    throw;
  }
  std::cout << Printable(file.string()) << "\n";
  return kSuccess;
}

int SigningKeyCommand(const std::string& stem) {
  const SigningKey key = SigningKey::Generate();
  Require(!fs::exists(stem + ".pub"), stem, ".pub exists already");
  WriteSecret(stem + ".pem", key.Pem());
  WriteFile(stem + ".pub", key.PublicPem());
  std::cout << Printable(Cat(stem, ".pem\n", stem, ".pub\n"));
  return kSuccess;
}

int TokenCommand(const fs::path& key) {
  std::cout << TokenOf(AsUsage([&] { return ReadKeyFile(key); }).own) << "\n";
  return kSuccess;
}

int ListKeysCommand(const FarmArguments& arguments, bool json) {
  Farm farm(OfExistingStore(arguments));
  const Farm::Answer answer = Keys(farm);
  Json keys = Json::array();
  for (const auto key : answer->getKeys().getAll()) {
    std::vector<std::string> trusted_by;
    for (const auto team : key.getTrustedBy()) trusted_by.push_back(AsString(team));
    keys.push_back({{"name", AsString(key.getName())},
                    {"role", NameOf(key.getRole())},
                    {"team", AsString(key.getTeam())},
                    {"revoked", key.getRevoked()},
                    {"trusted_by", trusted_by},
                    {"public_key", AsString(key.getPublicKey())}});
  }
  json ? PrintJson({{"keys", keys}})
       : PrintRecords(keys, {"name", "role", "team", "revoked", "trusted_by", "public_key"},
                      "no keys");
  return kSuccess;
}

int RevokeKeyCommand(const FarmArguments& arguments, const std::string& name) {
  Farm(OfExistingStore(arguments)).Ask(AsAdmin([&](auto request) { request.setRevokeKey(name); }));
  return kSuccess;
}

int StoreStatsCommand(const FarmArguments& arguments, bool json) {
  Farm farm(OfExistingStore(arguments));
  const Farm::Answer answer = Stats(farm);
  const auto size = [&](uint64_t bytes) { return json ? Json(bytes) : Json(SizeText(bytes)); };
  const auto row = [&](schema::StoreStats::Usage::Reader usage) -> Json {
    return {{"entries", usage.getEntries()},
            {"bytes", size(usage.getBytes())},
            {"limit", usage.getLimit() == 0 ? Json() : size(usage.getLimit())}};
  };
  Json all = row(answer->getStats().getTotal());
  Json teams = Json::array();
  for (const auto usage : answer->getStats().getTeams())
    teams.emplace_back(row(usage))["team"] = AsString(usage.getTeam());
  if (json) {
    all.update({{"disk_bytes", answer->getStats().getDiskBytes()}, {"teams", teams}});
    PrintJson(all);
  } else {
    teams.emplace_back(all)["team"] = "(all)";
    PrintRecords(teams, {"team", "entries", "bytes", "limit"}, "");
    std::cout << SizeText(answer->getStats().getDiskBytes()) << " on disk\n";
  }
  return kSuccess;
}

int VerifyCommand(const FarmArguments& arguments) {
  Farm farm(OfExistingStore(arguments));
  uint64_t entries = 0;
  int64_t faults = 0;
  std::string next;
  do {
    const Farm::Answer answer =
        farm.Ask(AsAdmin([&](auto request) { request.setVerify(AsData(next)); }));
    entries += answer->getVerified().getEntries();
    faults += answer->getVerified().getFaults().size();
    for (const auto fault : answer->getVerified().getFaults())
      std::cout << Printable(AsString(fault)) << "\n";
    next = AsView(answer->getVerified().getNext());
  } while (!next.empty());
  std::cout << Entries(entries) << " checked; "
            << (faults == 0 ? "no faults" : Counted(faults, "fault") + " mended") << "\n";
  return faults == 0 ? kSuccess : kModelFailed;
}

int CollectCommand(const FarmArguments& arguments, uint64_t limit) {
  Farm farm(OfExistingStore(arguments));
  const Farm::Answer removed =
      farm.Ask(AsAdmin([&](auto request) { request.initCollect().setLimit(limit); }));
  while (Stats(farm)->getStats().getReclaiming()) std::this_thread::sleep_for(kReclaimPoll);
  return PrintRemoved(removed);
}

int LimitCommand(const FarmArguments& arguments, uint64_t bytes) {
  Farm(SettingsOf(arguments)).Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
    request.initLimit().setTeam(arguments.team);
    request.getLimit().setBytes(bytes);
  }));
  return kSuccess;
}

int PurgeCommand(const FarmArguments& arguments, const std::string& key) {
  return PrintRemoved(
      Farm(OfExistingStore(arguments)).Ask(AsAdmin([&](auto request) { request.setPurge(key); })));
}

int ExportCommand(const FarmArguments& arguments, const fs::path& file, const fs::path& signing_key,
                  bool references) {
  const std::optional<SigningKey> signer = SigningKeyOf(signing_key);
  const DeferredInterrupts deferred;
  Farm farm(OfExistingStore(arguments));
  const uint64_t count = ExportStore(farm, file, signer, references);
  std::cerr << Entries(count) << " exported, " << (signer ? "signed" : "unsigned") << "\n";
  return kSuccess;
}

int ImportCommand(const FarmArguments& arguments, const fs::path& file,
                  const std::vector<fs::path>& trusted, bool unsigned_too) {
  if (trusted.empty() && !unsigned_too)
    throw UsageError(
        "entries are machine code: give --trust with the signer's public key, or --unsigned if "
        "only you can have written the file");
  const TrustedKeys keys = TrustedKeysOf(trusted);
  Farm farm(SettingsOf(arguments));
  const Imported imported = ImportStore(farm, file, keys);
  std::cerr << Entries(imported.entries) << " imported, " << imported.added << " new\n";
  return kSuccess;
}

int BackupCommand(const FarmArguments& arguments, const fs::path& backups) {
  Farm farm(OfExistingStore(arguments));
  BackUpStore(farm, StoreOrDefault(arguments.store), backups);
  return kSuccess;
}

int RestoreCommand(const FarmArguments& arguments, const fs::path& backups) {
  RestoreStore(backups, StoreOrDefault(arguments.store));
  return kSuccess;
}

}  // namespace kiln
