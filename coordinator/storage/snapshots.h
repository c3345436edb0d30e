#pragma once

// The coordinator's part of a backup. The client holds the store's backup lock, which keeps blobs
// from being removed, and copies the snapshot and the blobs itself.

#include "artifacts/store/store.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::coordinator {

// Makes a copy of the database out of hard links, and answers with its name and the store's id.
void MakeSnapshot(artifacts::Store& store, schema::FromCoordinator::Backup::Builder out);
// Removes the snapshots, unless a backup is under way. One that was killed leaves its snapshot.
void RemoveUnusedSnapshots(artifacts::Store& store);

void NoteBackup(artifacts::Store& store);
// Returns zero if there has been none.
WallTime TimeOfLastBackup(artifacts::Store& store);

}  // namespace kiln::coordinator
