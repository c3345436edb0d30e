#include "client/admin/access_keys.h"

#include "base/digest.h"
#include "client/rpc/key_file.h"

namespace kiln::client {
namespace {

Farm::Answer AskForKeys(Farm& farm) {
  return farm.Ask(AsAdmin([](auto request) { request.setListKeys(); }));
}

}  // namespace

// The file is written first, so that the farm never trusts a key that nobody has.
void CreateAccessKey(const AccessKey& key, const std::filesystem::path& file, Farm& farm) {
  const KeyFile secret{AsString(AskForKeys(farm)->getKeys().getFarm()), protocol::NewKeyPair()};
  WriteKeyFile(file, secret,
               Cat("The Kiln key ", key.name, ": ", protocol::NameOf(key.role), ", team ", key.team,
                   ". Keep it secret."));
  try {
    farm.Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
      auto added = request.initAddKey();
      added.setName(key.name);
      added.setRole(key.role);
      added.setTeam(key.team);
      added.setPublicKey(secret.own.public_key);
      added.setTokenDigest(AsData(DigestOf(protocol::TokenOf(secret.own)).view()));
      Fill(added.initTrustedBy(key.trusted_by.size()), key.trusted_by);
    }));
  } catch (const Error&) {
    std::filesystem::remove(file);
    throw;
  }
}

std::vector<AccessKey> ListAccessKeys(Farm& farm) {
  const Farm::Answer answer = AskForKeys(farm);
  std::vector<AccessKey> keys;
  for (const auto key : answer->getKeys().getAll()) {
    keys.push_back({.name = AsString(key.getName()),
                    .role = key.getRole(),
                    .team = AsString(key.getTeam()),
                    .revoked = key.getRevoked(),
                    .public_key = AsString(key.getPublicKey())});
    for (const auto team : key.getTrustedBy()) keys.back().trusted_by.push_back(AsString(team));
  }
  return keys;
}

void RevokeAccessKey(const std::string& name, Farm& farm) {
  farm.Ask(AsAdmin([&](auto request) { request.setRevokeKey(name); }));
}

}  // namespace kiln::client
