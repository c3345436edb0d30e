#pragma once

#include "client/report/report.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::client {

// Fills in what a report says of a bundle: its sizes, its options and its kernels.
void NoteManifest(schema::Manifest::Reader manifest, ModelResult& model);

}  // namespace kiln::client
