#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "artifacts/store/store.h"
#include "coordinator/storage/change_log.h"
#include "protocol/transport/address.h"
#include "protocol/transport/listener.h"

namespace kiln::coordinator {

// The sender of a request, as its access key identifies it.
struct Caller {
  std::string name;  // The name of its access key.
  schema::Role role = schema::Role::READER;
  std::string team;
  bool all_teams = false;  // True for an admin who has named no team, and so sees them all.
  std::set<std::string> trusted_by;  // The teams whose weights its workers may see.
  std::string user;                  // As the client states it.

  Author author() const { return {name, user}; }
};

// Returns the caller for a peer that needs no key, such as one on the socket in the store's folder.
// It is an admin.
Caller LocalCaller();

// Returns whether this is one of the requests that listing and fetching bundles takes.
bool IsForFetching(schema::RegistryRequest::Reader request);

// Returns the coordinator's own key pair, or nothing if none has been made yet.
std::optional<protocol::KeyPair> StoredFarmKeys(artifacts::Store& store);

// The access keys that may use a farm, and what each may do. They are kept in the store, which must
// outlive this object.
class Access {
 public:
  explicit Access(artifacts::Store& store);
  // Reads the keys again, after another coordinator may have changed them.
  void Reload();

  // Returns the coordinator's own key pair, which is generated and stored on first use.
  protocol::KeyPair FarmKeys();
  // Returns whether the key is known and has not been revoked.
  bool Admits(const std::string& public_key) const;
  // Returns who sent the message, and for which team. Throws a transient error if the peer's key is
  // unknown or revoked, lacks the role that the message needs, or may not act for that team.
  Caller Authorise(const protocol::Peer& peer, schema::ToCoordinator::Reader message) const;

  // Returns the caller that a dashboard token stands for. Returns nothing if the token is unknown,
  // or if its key is revoked or may not read.
  std::optional<Caller> HolderOf(const std::string& token) const;

  // Add and Revoke are on disk when they return. Add throws an invalid-input error if the key is
  // malformed, or if its name or public key is taken. Revoke throws one if no key has that name.
  void Add(schema::Key::Reader key, const Author& author);
  void Revoke(const std::string& name, const Author& author);
  // Throws an invalid-input error unless `name` is that of a key, revoked or not, or is reserved
  // for a supplier that has no key.
  void RequireKnown(const std::string& name) const;
  // Writes the coordinator's public key and every access key, including the revoked ones.
  void List(schema::FromCoordinator::Keys::Builder out);

 private:
  struct Key {
    Caller holder;
    bool revoked;
    std::string token_digest;
  };

  static Key Read(schema::Key::Reader in);
  static void Write(const std::string& public_key, const Key& key, schema::Key::Builder out);
  void Save(const std::string& public_key, const Key& key, const Author& author);

  artifacts::Store& store_;
  std::map<std::string, Key> keys_;  // By public key.
  // Maps names to public keys. A revoked key keeps its name, so that its entries can be purged.
  std::map<std::string, std::string> by_name_;
};

}  // namespace kiln::coordinator
