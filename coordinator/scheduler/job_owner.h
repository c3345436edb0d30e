#pragma once

#include <string>
#include <vector>

#include "base/digest.h"
#include "coordinator/scheduler/scheduler.h"

namespace kiln::coordinator {

// A part of the coordinator that asks the scheduler for jobs. The scheduler knows only their keys,
// so the owner supplies each job's input and takes its outcome. Each kind of job has one owner.
class JobOwner {
 public:
  virtual ~JobOwner() = default;

  // Returns the input of a job that a worker has just been assigned. If this throws, the try fails.
  virtual std::string BeginTry(const Digest& key) = 0;
  // Takes the outcome of a try. The owner may have withdrawn the job meanwhile, and then ignores
  // it.
  virtual void EndTry(const Scheduler::Tried& tried) = 0;
  // Called on every tick, so that the owner can drop the work of clients that have gone.
  virtual void Tick() {}
  // Adds the keys of the entries that its jobs need, which garbage collection must keep.
  virtual void AddRoots(std::vector<Digest>& /*roots*/) const {}
};

}  // namespace kiln::coordinator
