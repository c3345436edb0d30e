#pragma once

#include <string>
#include <vector>

#include "tools/client/local_farm.h"
#include "tools/client/report.h"
#include "tools/client/request.h"

namespace kiln {

// Called on the thread that called CompileAll.
class CompileObserver {
 public:
  virtual ~CompileObserver() = default;
  // Called often. It may throw, which abandons what is left and leaves no partial bundle.
  virtual void CheckIn() {}
  // `fraction` is of the whole request.
  virtual void Progressed(double /*fraction*/, int64_t /*kernels*/) {}
  virtual void Logged(const Request& /*request*/, const std::string& /*diagnostics*/) {}
  virtual void Finished(const ModelResult& /*result*/) {}
};

// Compiles every request and writes its bundle. A model that fails never stops the others. If the
// farm fails, all that are unfinished fail with its transient error.
Report CompileAll(const std::vector<Request>& requests, LocalFarm& farm, CompileObserver& observer);

}  // namespace kiln
