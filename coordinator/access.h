#pragma once

#include <map>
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
};

// The keys that may use a farm, and what each may do.
class Access {
 public:
  explicit Access(Store& store);

  // The coordinator's own. It is made on first use.
  KeyPair FarmKeys();
  bool Admits(const std::string& public_key) const;
  // Throws a transient error unless the peer may send this message.
  Caller Authorise(const Peer& peer, schema::ToCoordinator::Reader message) const;

  // Each is on disk when it returns, and throws an invalid-input error for a wrong name.
  void Add(schema::Key::Reader key);
  void Revoke(const std::string& name);
  void RequireKnown(const std::string& name) const;
  void List(schema::FromCoordinator::Keys::Builder out);

 private:
  struct Key {
    Caller holder;
    bool revoked;
  };

  static void Write(const std::string& public_key, const Key& key, schema::Key::Builder out);
  void Save(const std::string& public_key, const Key& key);

  Store& store_;
  std::map<std::string, Key> keys_;             // By public key.
  std::map<std::string, std::string> by_name_;  // Revoked keys keep their names, for purging.
};

}  // namespace kiln
