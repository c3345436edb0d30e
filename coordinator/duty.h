#pragma once

#include <chrono>

#include "coordinator/auth/access.h"
#include "coordinator/metrics.h"

namespace kiln::coordinator {

// What a coordinator's thread drives, whether it leads or stands by.
class Duty {
 public:
  static constexpr std::chrono::milliseconds kTickInterval{250};

  virtual ~Duty() = default;

  // Handles one message. It does not throw, whatever the peer sent: a bad request is answered with
  // a failure.
  virtual void Receive(protocol::Received received) = 0;
  // Advances time by kTickInterval. Time is counted in ticks, so that a machine that wakes from
  // sleep does not find every lease expired.
  virtual void Tick() = 0;
  // Runs the work that other threads have posted.
  virtual void DrainMailbox() = 0;
  // Runs one slice of the long work on the store, which takes a few milliseconds at most. The owner
  // should call it between messages for as long as `has_slices` holds.
  virtual void Step() = 0;
  virtual bool has_slices() const = 0;

  virtual Access& access() = 0;
  virtual Metrics metrics() = 0;
};

}  // namespace kiln::coordinator
