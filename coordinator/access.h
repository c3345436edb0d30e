#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "artifacts/store.h"
#include "protocol/address.h"
#include "protocol/listener.h"

namespace kiln {

struct Caller {
  std::string name;  // Of its key.
  schema::Role role = schema::Role::READER;
  std::string team;
  bool all_teams = false;
  std::set<std::string> trusted_by;  // The teams whose weights its workers may see.
};

// Whoever needs no key.
Caller LocalCaller();

// What stands for a key on the dashboard. The secret key cannot be had from it.
std::string TokenOf(const KeyPair& keys);

// The keys that may use a farm, and what each may do.
class Access {
 public:
  explicit Access(Store& store);

  // The coordinator's own. It is made on first use.
  KeyPair FarmKeys();
  bool Admits(const std::string& public_key) const;
  // Throws a transient error unless the peer may send this message.
  Caller Authorise(const Peer& peer, schema::ToCoordinator::Reader message) const;

  // Nothing unless it is the token of a key that may read.
  std::optional<Caller> HolderOf(const std::string& token) const;

  // Each is on disk when it returns, and throws an invalid-input error for a wrong name.
  void Add(schema::Key::Reader key);
  void Revoke(const std::string& name);
  void RequireKnown(const std::string& name) const;
  void List(schema::FromCoordinator::Keys::Builder out);

 private:
  struct Key {
    Caller holder;
    bool revoked;
    std::string token_digest;
  };

  static Key Read(schema::Key::Reader in);
  static void Write(const std::string& public_key, const Key& key, schema::Key::Builder out);
  void Save(const std::string& public_key, const Key& key);

  Store& store_;
  std::map<std::string, Key> keys_;             // By public key.
  std::map<std::string, std::string> by_name_;  // Revoked keys keep their names, for purging.
};

}  // namespace kiln
