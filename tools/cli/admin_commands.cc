// `kiln keys` and `kiln store`.

#include <algorithm>
#include <iostream>

#include "base/atomic_file.h"
#include "client/admin/access_keys.h"
#include "client/admin/maintenance.h"
#include "client/admin/store_file.h"
#include "client/rpc/key_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Connect;
using client::Farm;
using protocol::SigningKey;

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

std::string Entries(uint64_t count) { return Cat(count, count == 1 ? " entry" : " entries"); }

int PrintRemoved(const client::Removed& removed) {
  std::cout << "removed " << Entries(removed.entries) << ", " << SizeText(removed.bytes) << "\n";
  return kSuccess;
}

}  // namespace

int CreateKeyCommand(const FarmArguments& arguments, const std::string& name, schema::Role role,
                     const std::vector<std::string>& trusted_by, fs::path file) {
  if (!trusted_by.empty() && role != schema::Role::WORKER)
    throw UsageError("--trusted-by is for the keys of workers");
  if (file.empty()) file = name + ".key";
  const std::string team = arguments.team.empty() ? protocol::kDefaultTeam : arguments.team;
  Farm farm = Connect(SettingsOf(arguments));
  client::CreateAccessKey({name, role, team, trusted_by}, file, farm);
  std::cout << Printable(file.string()) << "\n";
  return kSuccess;
}

protocol::TrustedKeys TrustedKeysOf(const std::vector<fs::path>& files) {
  return AsUsage([&] { return client::ReadTrustedKeys(files); });
}

int SigningKeyCommand(const std::string& stem) {
  const SigningKey key = SigningKey::Generate();
  Require(!fs::exists(stem + ".pub"), stem, ".pub exists already");
  client::WriteSecret(stem + ".pem", key.Pem());
  WriteFile(stem + ".pub", key.PublicPem());
  std::cout << Printable(Cat(stem, ".pem\n", stem, ".pub\n"));
  return kSuccess;
}

int TokenCommand(const fs::path& key) {
  std::cout << protocol::TokenOf(AsUsage([&] { return client::ReadKeyFile(key); }).own) << "\n";
  return kSuccess;
}

int ListKeysCommand(const FarmArguments& arguments, bool json) {
  Farm farm = Connect(OfExistingStore(arguments));
  Json keys = Json::array();
  for (const client::AccessKey& key : client::ListAccessKeys(farm)) {
    keys.push_back({{"name", key.name},
                    {"role", protocol::NameOf(key.role)},
                    {"team", key.team},
                    {"revoked", key.revoked},
                    {"trusted_by", key.trusted_by},
                    {"public_key", key.public_key}});
  }
  json ? PrintJson({{"keys", keys}})
       : PrintRecords(keys, {"name", "role", "team", "revoked", "trusted_by", "public_key"},
                      "no keys");
  return kSuccess;
}

int RevokeKeyCommand(const FarmArguments& arguments, const std::string& name) {
  Farm farm = Connect(OfExistingStore(arguments));
  client::RevokeAccessKey(name, farm);
  return kSuccess;
}

int StoreStatsCommand(const FarmArguments& arguments, bool json) {
  Farm farm = Connect(OfExistingStore(arguments));
  const client::StoreStatistics statistics = client::StatisticsOfStore(farm);
  const auto size = [&](uint64_t bytes) { return json ? Json(bytes) : Json(SizeText(bytes)); };
  const auto row = [&](const client::StoreUsage& usage) -> Json {
    return {{"entries", usage.entries},
            {"bytes", size(usage.bytes)},
            {"limit", usage.limit == 0 ? Json() : size(usage.limit)}};
  };
  Json all = row(statistics.total);
  Json teams = Json::array();
  for (const client::StoreUsage& usage : statistics.teams)
    teams.emplace_back(row(usage))["team"] = usage.team;
  const bool backed_up = statistics.backed_up != WallTime();
  if (json) {
    all.update({{"disk_bytes", statistics.disk_bytes},
                {"free_bytes", statistics.free_bytes},
                {"backed_up", backed_up ? Json(TimeText(statistics.backed_up)) : Json()},
                {"teams", teams}});
    PrintJson(all);
  } else {
    teams.emplace_back(all)["team"] = "(all)";
    PrintRecords(teams, {"team", "entries", "bytes", "limit"}, "");
    std::cout << SizeText(statistics.disk_bytes) << " on disk, and "
              << SizeText(statistics.free_bytes) << " free; "
              << (backed_up ? "the last backup is " + AgeText(statistics.backed_up) + " old\n"
                            : "no backup\n");
  }
  return kSuccess;
}

int VerifyCommand(const FarmArguments& arguments) {
  Farm farm = Connect(OfExistingStore(arguments));
  const auto [entries, faults, losses] = client::VerifyStore(farm);
  for (const std::string& fault : faults) std::cout << Printable(fault) << "\n";
  for (const std::string& loss : losses) {
    if (std::ranges::count(faults, loss) == 0)
      std::cout << "as before, " << Printable(loss) << "\n";
  }
  std::cout << Entries(entries) << " checked; ";
  if (!faults.empty()) {
    std::cout << Counted(std::ssize(faults), "fault")
              << (losses.empty() ? " repaired; no tag or build has lost anything\n" : " found\n");
    return kModelFailed;
  }
  std::cout << (losses.empty() ? "no faults\n" : "nothing more is damaged\n");
  return kSuccess;
}

int ChangesCommand(const FarmArguments& arguments, bool json) {
  Farm farm = Connect(OfExistingStore(arguments));
  Json changes = Json::array();
  for (const client::LoggedChange& change : client::ChangesOfStore(farm)) {
    changes.push_back({{"time", TimeText(change.time)},
                       {"event", change.event},
                       {"subject", change.subject},
                       {"team", change.team},
                       {"by", change.by},
                       {"user", change.user},
                       {"detail", change.detail}});
  }
  json ? PrintJson({{"changes", changes}})
       : PrintRecords(changes, {"time", "event", "subject", "team", "by", "user", "detail"},
                      "no changes");
  return kSuccess;
}

int CollectCommand(const FarmArguments& arguments, uint64_t limit) {
  Farm farm = Connect(OfExistingStore(arguments));
  return PrintRemoved(client::CollectGarbage(limit, farm));
}

int LimitCommand(const FarmArguments& arguments, uint64_t bytes) {
  Farm farm = Connect(SettingsOf(arguments));
  client::SetStoreLimit(arguments.team, bytes, farm);
  return kSuccess;
}

int PurgeCommand(const FarmArguments& arguments, const std::string& key) {
  Farm farm = Connect(OfExistingStore(arguments));
  return PrintRemoved(client::PurgeSupplier(key, farm));
}

int ExportCommand(const FarmArguments& arguments, const fs::path& file, const fs::path& signing_key,
                  bool references) {
  const std::optional<SigningKey> signer =
      AsUsage([&] { return client::ReadSigningKey(signing_key); });
  const DeferredInterrupts deferred;
  Farm farm = Connect(OfExistingStore(arguments));
  const uint64_t count = client::ExportStore(farm, file, signer, references);
  std::cerr << Entries(count) << " exported, " << (signer ? "signed" : "unsigned") << "\n";
  return kSuccess;
}

int ImportCommand(const FarmArguments& arguments, const fs::path& file,
                  const std::vector<fs::path>& trusted, bool unsigned_too) {
  if (trusted.empty() && !unsigned_too)
    throw UsageError(
        "entries are machine code: give --trust with the signer's public key, or --unsigned if "
        "only you can have written the file");
  const protocol::TrustedKeys keys = TrustedKeysOf(trusted);
  Farm farm = Connect(SettingsOf(arguments));
  const client::Imported imported = client::ImportStore(farm, file, keys);
  std::cerr << Entries(imported.entries) << " imported, " << imported.added << " new\n";
  return kSuccess;
}

}  // namespace kiln::cli
