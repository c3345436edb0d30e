#pragma once

#include <filesystem>
#include <functional>

#include "artifacts/store/copy_store.h"
#include "client/local/engines.h"

namespace kiln::client {

// Copies a whole store, as artifacts::CopyStore does. An empty path stands for the database and the
// bucket. No coordinator may be using either side. `check_in` may throw to interrupt.
artifacts::Copied MoveStore(const std::filesystem::path& from, const std::filesystem::path& to,
                            const EngineOptions& engines, const std::function<void()>& check_in);

}  // namespace kiln::client
