#pragma once

#include "artifacts/postgres/farm_secret.h"
#include "artifacts/postgres/sql_connection.h"

namespace kiln::artifacts {

inline constexpr uint64_t kSchemaVersion = 1;

// Prepares a new connection, and makes Kiln's tables if the database has none. docs/formats.md
// describes them. Throws an invalid-input error if they have another version or another secret.
void PrepareSchema(SqlConnection& connection, const FarmSecret& secret);

// Throws that error about the version.
void RequireSchemaVersion(uint64_t version);

}  // namespace kiln::artifacts
