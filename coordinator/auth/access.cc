#include "coordinator/auth/access.h"

#include "artifacts/store/purge.h"
#include "base/message.h"

namespace kiln::coordinator {
namespace {

using protocol::NameOf;
using protocol::PlainName;

using artifacts::kFarmKeyRecord;

using Role = schema::Role;
using Request = schema::ToCoordinator;

constexpr const char* kKeyRecords = "key/";
// The name that is recorded for a caller that has no key.
constexpr const char* kLocal = "local";

constexpr size_t kMaxTrustingTeams = 1024;
constexpr size_t kMaxUserBytes = 128;

// The reserved names stand for suppliers of entries that have no access key.
bool IsReserved(const std::string& name) {
  return name == kLocal || name == artifacts::kRemoteSupplier || name == artifacts::kImportSupplier;
}

Role RoleNeededFor(Request::Reader message) {
  if (message.isHeartbeat() || message.isFinished() || message.isWorkerLost() ||
      message.isReadChunk() || message.isLocateChunks())
    return Role::WORKER;
  if (message.isTrial()) return Role::SUBMITTER;
  if (message.isTuning()) return message.getTuning().isGet() ? Role::READER : Role::SUBMITTER;
  if (message.isRegistry())
    return IsForFetching(message.getRegistry()) ? Role::READER : Role::SUBMITTER;
  if (message.isOverview()) return Role::READER;
  if (!message.isBuild()) return Role::ADMIN;
  const schema::BuildRequest::Reader request = message.getBuild();
  return request.isWatch() || request.isFetch() || request.isDownload() || request.isDownloads() ||
                 request.isLabels() || request.isTuning() ||
                 (request.isBucket() && request.getBucket().isLocate())
             ? Role::READER
             : Role::SUBMITTER;
}

bool Covers(Role held, Role needed) {
  return held == needed || held == Role::ADMIN ||
         (held == Role::SUBMITTER && needed == Role::READER);
}

}  // namespace

bool IsForFetching(schema::RegistryRequest::Reader request) {
  return request.isDownload() || request.isDownloads() || request.isList() ||
         request.isDescribe() || (request.isBucket() && request.getBucket().isLocate());
}

Caller LocalCaller() { return {kLocal, Role::ADMIN, protocol::kDefaultTeam, true}; }

Access::Key Access::Read(schema::Key::Reader in) {
  Key key{{PlainName(AsString(in.getName()), "a key"), in.getRole(),
           PlainName(AsString(in.getTeam()), "a team")},
          in.getRevoked(),
          std::string(AsView(in.getTokenDigest()))};
  Require(in.getTrustedBy().size() <= kMaxTrustingTeams, "at most ", kMaxTrustingTeams,
          " teams may trust one key");
  for (const auto team : in.getTrustedBy())
    key.holder.trusted_by.insert(PlainName(AsString(team), "a team"));
  return key;
}

Access::Access(artifacts::Store& store) : store_(store) { Reload(); }

void Access::Reload() {
  keys_.clear();
  by_name_.clear();
  store_.ForEachRecord(kKeyRecords, [&](std::string_view name, std::string_view record) {
    const Parsed<schema::Key> key(record);
    keys_[AsString(key->getPublicKey())] = Read(*key);
    by_name_.emplace(name, AsString(key->getPublicKey()));
  });
}

std::optional<protocol::KeyPair> StoredFarmKeys(artifacts::Store& store) {
  const std::optional<std::string> both = store.ReadRecord(kFarmKeyRecord);
  if (!both) return std::nullopt;
  return protocol::KeyPair{both->substr(0, both->size() / 2), both->substr(both->size() / 2)};
}

protocol::KeyPair Access::FarmKeys() {
  if (std::optional<protocol::KeyPair> stored = StoredFarmKeys(store_)) return std::move(*stored);
  protocol::KeyPair keys = protocol::NewKeyPair();
  store_.WriteRecords({{kFarmKeyRecord, keys.public_key + keys.secret_key}});
  return keys;
}

bool Access::Admits(const std::string& public_key) const {
  const auto found = keys_.find(public_key);
  return found != keys_.end() && !found->second.revoked;
}

// Every message is checked, because a connection stays open after its key has been revoked.
Caller Access::Authorise(const protocol::Peer& peer, Request::Reader message) const {
  Caller caller = LocalCaller();
  if (peer.proof == protocol::Peer::Proof::kKey) {
    if (!Admits(peer.public_key))
      throw Transient("the farm refused the key: it is unknown there, or revoked");
    caller = keys_.at(peer.public_key).holder;
  }
  if (const Role needed = RoleNeededFor(message);
      !message.isPing() && !Covers(caller.role, needed)) {
    throw Transient("the key '", caller.name, "' has the role ", NameOf(caller.role),
                    ", and this needs the role ", NameOf(needed));
  }
  caller.user = AsString(message.getUser()).substr(0, kMaxUserBytes);
  const std::string team = AsString(message.getTeam());
  caller.all_teams = caller.role == Role::ADMIN && team.empty();
  if (team.empty() || team == caller.team) return caller;
  if (caller.role != Role::ADMIN)
    throw Transient("the key '", caller.name, "' is for the team ", caller.team, " alone");
  caller.team = PlainName(team, "a team");
  return caller;
}

std::optional<Caller> Access::HolderOf(const std::string& token) const {
  const Digest digest = DigestOf(token);
  for (const auto& [public_key, key] : keys_) {
    if (key.token_digest != digest.view() || key.revoked || !Covers(key.holder.role, Role::READER))
      continue;
    Caller caller = key.holder;
    caller.all_teams = caller.role == Role::ADMIN;
    return caller;
  }
  return std::nullopt;
}

void Access::Write(const std::string& public_key, const Key& key, schema::Key::Builder out) {
  out.setName(key.holder.name);
  out.setRole(key.holder.role);
  out.setTeam(key.holder.team);
  out.setPublicKey(public_key);
  out.setRevoked(key.revoked);
  out.setTokenDigest(AsData(key.token_digest));
  Fill(out.initTrustedBy(key.holder.trusted_by.size()), key.holder.trusted_by);
}

void Access::Save(const std::string& public_key, const Key& key, const Author& author) {
  Draft<schema::Key> record;
  Write(public_key, key, *record);
  WriteChange(store_, {{kKeyRecords + key.holder.name, record.Bytes()}}, author,
              {key.revoked ? "key revoked" : "key added", "key", key.holder.name, key.holder.team,
               NameOf(key.holder.role)});
  keys_[public_key] = key;
  by_name_[key.holder.name] = public_key;
}

void Access::Add(schema::Key::Reader key, const Author& author) {
  const std::string name = PlainName(AsString(key.getName()), "a key");
  const std::string public_key = AsString(key.getPublicKey());
  if (by_name_.contains(name) && by_name_.at(name) == public_key) return;
  Require(!by_name_.contains(name) && !IsReserved(name), "the name '", name,
          "' is taken; a revoked key keeps its name");
  Require(protocol::IsCurveKey(public_key) && !keys_.contains(public_key),
          "the public key is malformed, or in use");
  Require(key.getRole() <= Role::ADMIN, "there is no such role");
  Save(public_key, Read(key), author);
}

void Access::RequireKnown(const std::string& name) const {
  Require(by_name_.contains(name) || IsReserved(name), "there is no key '", name,
          "'; kiln keys list shows them");
}

void Access::Revoke(const std::string& name, const Author& author) {
  RequireKnown(name);
  Require(!IsReserved(name), "'", name,
          "' stands for what comes with no key, and cannot be revoked");
  Key key = keys_.at(by_name_.at(name));
  key.revoked = true;
  Save(by_name_.at(name), key, author);
}

void Access::List(schema::FromCoordinator::Keys::Builder out) {
  out.setFarm(FarmKeys().public_key);
  auto all = out.initAll(by_name_.size());
  for (uint32_t i = 0; const auto& [name, public_key] : by_name_)
    Write(public_key, keys_.at(public_key), all[i++]);
}

}  // namespace kiln::coordinator
