#pragma once

// Carries a whole store from a folder to a ledger and a bucket, or the other way.

#include <functional>

#include "artifacts/store/objects.h"
#include "artifacts/store/store.h"

namespace kiln::artifacts {

// A store, which must lead if it has a ledger, and the objects of its bucket, if it has one.
struct StoreSide {
  Store& store;
  Objects* objects = nullptr;
};

struct Copied {
  Usage entries;
  uint64_t records = 0;
  uint64_t lost = 0;  // The entries whose content was damaged or missing, and that are left out.
};

// Copies every record and entry, and leaves `from` as it is. Nothing can use `to` until the copy is
// whole. After an interruption, another call goes on where this one stopped. Throws an
// invalid-input error if `to` has keys, tags or builds of its own. `check_in` is called often, and
// may throw to interrupt.
Copied CopyStore(const StoreSide& from, const StoreSide& to, const std::function<void()>& check_in);

}  // namespace kiln::artifacts
