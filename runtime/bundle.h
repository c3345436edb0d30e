#pragma once

#include <capnp/serialize.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "protocol/bundle.capnp.h"
#include "protocol/bundle_header.h"
#include "protocol/kernel_abi.h"
#include "protocol/mapped_file.h"
#include "runtime/expressions.h"

namespace kiln {

// An open bundle file. It never changes, so any number of threads may share it. A bundle holds
// machine code: the checks here tell damage, not malice.
class Bundle {
 public:
  struct Kernel {
    KernelFunction function;
    Expressions needs;
    uint32_t tasks;  // Lines of `needs`.
    uint32_t scratch_bytes;
  };

  // Throws an error that names the file.
  explicit Bundle(const std::filesystem::path& path, bool check_weights = true);

  const BundleHeader& header() const { return header_; }
  schema::Bundle::Reader description() const { return description_; }
  const Expressions& expressions() const { return expressions_; }
  const Kernel& kernel(uint32_t index) const { return kernels_.at(index); }
  const void* weight(uint32_t index) const { return weights_.at(index); }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* start) const;
  };

  void CheckFile(bool check_weights);
  void LoadCode(std::string_view code);

  MappedFile file_;
  BundleHeader header_;
  std::unique_ptr<capnp::FlatArrayMessageReader> message_;
  schema::Bundle::Reader description_;
  Expressions expressions_;
  std::unique_ptr<char, Unmap> code_;
  std::vector<Kernel> kernels_;
  std::vector<const void*> weights_;
};

}  // namespace kiln
