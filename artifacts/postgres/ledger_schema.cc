#include "artifacts/postgres/ledger_schema.h"

#include "base/error.h"

namespace kiln::artifacts {
namespace {

// A commit must be on disk before it is answered, whatever the server's default is. The timeouts
// end the session of a coordinator that has been cut off, together with its locks.
constexpr const char* kSessionSettings = R"(
  SELECT set_config(name, value, false)
  FROM (VALUES ('synchronous_commit', 'on'), ('default_transaction_isolation', 'read committed'),
               ('transaction_timeout', '2min'), ('tcp_user_timeout', '4000'),
               ('tcp_keepalives_idle', '2'), ('tcp_keepalives_interval', '1'))
    AS wanted(name, value)
  WHERE current_setting(name, true) NOT IN ('remote_apply', value))";

// The lock keeps coordinators that start together from making the tables twice.
constexpr const char* kCreateTables = R"(
  DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(x'6b696c6e'::int);
    CREATE TABLE IF NOT EXISTS kiln_farm (
      one boolean PRIMARY KEY DEFAULT true CHECK (one),
      version bigint NOT NULL,
      secret_check bytea,
      epoch bigint NOT NULL DEFAULT 0,
      term bigint NOT NULL DEFAULT 0,
      leader text NOT NULL DEFAULT '',
      expires timestamptz NOT NULL DEFAULT '-infinity',
      idle boolean NOT NULL DEFAULT false,
      sequence bigint NOT NULL DEFAULT 0,
      pruned bigint NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS kiln_terms (
      epoch bigint PRIMARY KEY,
      term bigint NOT NULL UNIQUE,
      leader text NOT NULL,
      began timestamptz NOT NULL,
      sequence bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS kiln_rows (
      name bytea PRIMARY KEY,
      value bytea,
      sequence bigint NOT NULL,
      changed timestamptz NOT NULL);
    CREATE INDEX IF NOT EXISTS kiln_rows_in_order ON kiln_rows (sequence, name);
    CREATE INDEX IF NOT EXISTS kiln_rows_removed ON kiln_rows (changed) WHERE value IS NULL;
    INSERT INTO kiln_farm (version) VALUES (1) ON CONFLICT DO NOTHING;
  END $$)";

}  // namespace

void RequireSchemaVersion(uint64_t version) {
  Require(version == kSchemaVersion, "its schema has version ", version,
          ", and this Kiln reads versions up to ", kSchemaVersion);
}

void PrepareSchema(SqlConnection& connection, const FarmSecret& secret) {
  connection.Run(kSessionSettings);
  if (!connection.Run("SELECT to_regclass('kiln_farm')").Bytes(0, 0)) connection.Run(kCreateTables);
  RequireSchemaVersion(connection.Run("SELECT version FROM kiln_farm").Bigint(0, 0).value_or(0));
  connection.Run("UPDATE kiln_farm SET secret_check = $1::bytea WHERE secret_check IS NULL",
                 {{secret.Seal("")}});
  Require(secret.Open(connection.Run("SELECT secret_check FROM kiln_farm").Bytes(0, 0).value_or(""))
              .has_value(),
          "--farm-secret is not the secret that this farm was made with");
}

}  // namespace kiln::artifacts
