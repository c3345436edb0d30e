#pragma once

#include "protocol/bundle/bundle.capnp.h"

namespace kiln::protocol {

// Visits the launches of a launch plan, in the order in which they are written.
template <typename Visit>
void ForEachLaunch(capnp::List<schema::Step>::Reader steps, const Visit& visit) {
  for (const schema::Step::Reader step : steps) {
    if (step.isLaunch()) visit(step.getLaunch());
    if (step.isRepeat()) ForEachLaunch(step.getRepeat().getBody(), visit);
    if (step.isBranch()) {
      ForEachLaunch(step.getBranch().getThen(), visit);
      ForEachLaunch(step.getBranch().getOtherwise(), visit);
    }
  }
}

}  // namespace kiln::protocol
