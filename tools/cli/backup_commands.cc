// `kiln store backup`, `backups`, `restore` and `move`.

#include <array>
#include <iostream>

#include "client/admin/access_keys.h"
#include "client/admin/backup.h"
#include "client/admin/maintenance.h"
#include "client/local/move_store.h"
#include "tools/cli/commands.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::BackupInfo;

std::string StateText(BackupInfo::State state) {
  return std::array{"whole", "partial", "damaged"}.at(static_cast<size_t>(state));
}

void WarnOfWhatComesBack(client::Farm& farm) {
  std::vector<std::string> valid;
  for (const client::AccessKey& key : client::ListAccessKeys(farm)) {
    if (!key.revoked) valid.push_back(key.name);
  }
  std::cerr
      << "kiln: warning: keys that were revoked since then are valid again, and tags are where "
         "they were then"
      << (valid.empty() ? "" : Cat("; the valid keys are ", Join(valid))) << "\n";
}

}  // namespace

int BackupCommand(const FarmArguments& arguments, const std::filesystem::path& backups, int keep) {
  const DeferredInterrupts deferred;
  client::Farm farm = client::Connect(OfExistingStore(arguments));
  const BackupInfo made = client::BackUpStore(farm, StoreOrDefault(arguments.store), backups, keep);
  std::cerr << "backup " << made.id << " has " << SizeText(made.bytes) << ", and is verified\n";
  if (made.state == BackupInfo::State::kWhole) return kSuccess;
  std::cerr << "kiln: the store is damaged, so this backup is partial and the earlier ones are all "
               "kept; kiln store verify says what is lost\n";
  return kModelFailed;
}

int ListBackupsCommand(const std::filesystem::path& backups, bool verify, bool json) {
  auto list = nlohmann::ordered_json::array();
  bool damaged = false;
  for (const BackupInfo& backup : client::ListBackups(backups, verify)) {
    auto& row = list.emplace_back();
    row = {
        {"id", backup.id},       {"time", backup.time == WallTime() ? "" : TimeText(backup.time)},
        {"bytes", backup.bytes}, {"state", StateText(backup.state)},
        {"store", backup.store}, {"version", backup.version}};
    if (!json) row["bytes"] = SizeText(backup.bytes);
    damaged |= backup.state == BackupInfo::State::kDamaged;
  }
  json ? PrintJson({{"backups", list}})
       : PrintRecords(list, {"id", "time", "bytes", "state", "store"}, "");
  return damaged ? kModelFailed : kSuccess;
}

int RestoreCommand(const FarmArguments& arguments, const std::filesystem::path& backups,
                   std::optional<uint32_t> id) {
  const auto [backup, damaged_blobs] =
      client::RestoreStore(backups, id, StoreOrDefault(arguments.store));
  std::cerr << "restored backup " << backup.id << " of " << TimeText(backup.time) << ", which is "
            << AgeText(backup.time) << " old\n";
  client::Farm farm = client::Connect(SettingsOf(arguments));
  WarnOfWhatComesBack(farm);
  if (damaged_blobs == 0 && backup.state == BackupInfo::State::kWhole) return kSuccess;
  const std::vector<std::string> losses = client::VerifyStore(farm).losses;
  for (const std::string& loss : losses) std::cerr << "kiln: " << Printable(loss) << "\n";
  if (losses.empty()) std::cerr << "kiln: warning: the backup lacks data that nothing needs\n";
  return losses.empty() ? kSuccess : kModelFailed;
}

int MoveStoreCommand(const std::filesystem::path& from, const std::filesystem::path& to,
                     const EngineArguments& engines) {
  if ((from.empty() ? 0 : 1) + (to.empty() ? 0 : 1) + (engines.database.empty() ? 0 : 1) != 2)
    throw UsageError("give --database with either --from or --to, or else both --from and --to");
  const client::EngineOptions options = EnginesOf(engines);
  const DeferredInterrupts deferred;
  const artifacts::Copied copied = client::MoveStore(from, to, options, ThrowIfInterrupted);
  std::cerr << "copied " << copied.entries.entries << " entries of "
            << SizeText(copied.entries.bytes) << " and " << copied.records
            << " records; the source stays as it is\n";
  if (copied.lost == 0) return kSuccess;
  std::cerr
      << "kiln: " << copied.lost
      << " more were damaged or missing in the source; kiln store verify on the new store says "
         "which tags and builds lack them\n";
  return kModelFailed;
}

}  // namespace kiln::cli
