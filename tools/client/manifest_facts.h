#pragma once

#include "protocol/jobs.capnp.h"
#include "tools/client/report.h"

namespace kiln {

// Fills in what a report says of a bundle: its sizes, its options and its kernels.
void NoteManifest(schema::Manifest::Reader manifest, ModelResult& model);

}  // namespace kiln
