#pragma once

#include <chrono>
#include <memory>

#include "artifacts/postgres/farm_secret.h"
#include "artifacts/postgres/sql_connection.h"
#include "artifacts/store/ledger.h"

namespace kiln::artifacts {

// Returns the ledger in a PostgreSQL database, whose leases last for `lease`. It connects now, and
// throws an invalid-input error if the server refuses it or has another farm's secret. A server
// that cannot be reached is no error here. The ledger's calls then fail at once, with an error that
// says to wait, while it connects again in the background.
std::unique_ptr<Ledger> OpenPostgresLedger(const DatabaseAddress& address, const FarmSecret& secret,
                                           std::chrono::milliseconds lease);

}  // namespace kiln::artifacts
