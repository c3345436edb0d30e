#include "client/local/engines.h"

#include "artifacts/postgres/postgres_ledger.h"
#include "artifacts/remote/s3_bucket.h"
#include "base/mapped_file.h"
#include "base/message.h"

namespace kiln::client {
namespace {

// Unlike a key, a secret is never taken in place of its path, since a mistyped path would pass for
// one. The message does not name the file, in case the secret was given for it.
artifacts::FarmSecret SecretOf(const std::filesystem::path& file) try {
  std::error_code ignored;
  Require(std::filesystem::exists(file, ignored), "there is no such file");
  return artifacts::FarmSecret(MappedFile(file).bytes());
} catch (const Error& error) {
  throw error.In("--farm-secret");
}

artifacts::DatabaseAddress AddressOf(const std::string& url) try {
  return artifacts::DatabaseAddress::FromUrl(url);
} catch (const Error& error) {
  throw error.In("--database");
}

}  // namespace

artifacts::BucketOpener BucketOpenerOf(const EngineOptions& options) {
  if (options.bucket.empty()) return nullptr;
  return artifacts::S3BucketOpener(*Parsed<schema::RemoteCache>(options.bucket));
}

std::unique_ptr<artifacts::Ledger> OpenLedger(const EngineOptions& options,
                                              std::chrono::milliseconds lease) {
  if (options.database.empty()) return nullptr;
  Require(!options.bucket.empty(),
          "--database needs --blobs, or the weights would still be lost with this machine");
  Require(!options.secret.empty(),
          "--database needs --farm-secret, a file whose text encrypts the farm's key there; make "
          "it with `openssl rand -hex 32`, and keep it");
  return artifacts::OpenPostgresLedger(AddressOf(options.database), SecretOf(options.secret),
                                       lease);
}

}  // namespace kiln::client
