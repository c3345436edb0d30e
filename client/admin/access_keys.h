#pragma once

// Creates, lists and revokes the keys that may use a farm. All of this needs the admin role.

#include <filesystem>
#include <string>
#include <vector>

#include "client/rpc/farm.h"

namespace kiln::client {

struct AccessKey {
  std::string name;
  schema::Role role = schema::Role::READER;
  std::string team;
  std::vector<std::string> trusted_by;  // The teams whose weights its workers may see.
  // ListAccessKeys fills in these two, and CreateAccessKey ignores them.
  bool revoked = false;
  std::string public_key;
};

// Makes a key pair, writes it to `file`, and has the farm accept it. The file must not exist, and
// is removed again if the farm refuses.
void CreateAccessKey(const AccessKey& key, const std::filesystem::path& file, Farm& farm);
// Returns all the keys, including the revoked ones, sorted by name.
std::vector<AccessKey> ListAccessKeys(Farm& farm);
// Has the farm refuse the key from now on. Throws an invalid-input error if there is no such key.
void RevokeAccessKey(const std::string& name, Farm& farm);

}  // namespace kiln::client
