#pragma once

#include <capnp/serialize.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"
#include "protocol/bundle/bundle_layout.h"
#include "protocol/bundle/kernel_abi.h"
#include "protocol/signing/signing.h"
#include "runtime/bundle_file.h"
#include "runtime/expressions.h"

namespace kiln::runtime {

// An open bundle file, which any number of threads may share. A bundle holds machine code. Its
// checksums detect accidental damage, but only a signature detects tampering. Its weights follow
// the file, so whatever depends on them must be computed inside `storage().Read`.
class Bundle {
 public:
  struct Kernel {
    protocol::KernelFunction function;  // Null for a GPU.
    Expressions needs;
    uint32_t tasks;  // This and scratch_bytes are the indices of lines of `needs`.
    uint32_t scratch_bytes;
  };

  // Maps and checks the file, and throws an error that names it on failure. If `trusted` has any
  // keys, one of them must have signed the file, and that check replaces the weights' checksum.
  explicit Bundle(const std::filesystem::path& path, bool check_weights = true,
                  const protocol::TrustedKeys& trusted = {});
  Bundle(BundleInMemory memory, bool check_weights, const protocol::TrustedKeys& trusted);

  std::string_view file() const { return file_.bytes(); }
  const BundleFile& storage() const { return file_; }
  const protocol::BundleLayout& layout() const { return file_.layout(); }
  const protocol::BundleHeader& header() const { return layout().header; }
  schema::Bundle::Reader description() const { return description_; }
  const Expressions& expressions() const { return expressions_; }
  const Kernel& kernel(uint32_t index) const { return kernels_.at(index); }
  const void* weight(uint32_t index) const { return weights_.at(index); }
  std::string_view code() const {
    return layout().program.substr(sizeof(protocol::BundleHeader) + header().description_bytes);
  }
  std::string_view weights() const { return layout().weights; }
  // Returns a serialised schema::Metadata, or nothing for a bundle of version 1.
  std::string_view metadata() const;

  // Returns this bundle's data for a GPU, and calls `load` to make it unless an earlier call has
  // succeeded. The bundle owns the result.
  const void* OnDevice(int gpu, const std::function<std::shared_ptr<const void>()>& load) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* start) const;
  };

  void Load(bool check_weights, const protocol::TrustedKeys& trusted);
  void MakeExecutable(std::string_view code);

  BundleFile file_;
  std::unique_ptr<capnp::FlatArrayMessageReader> message_;
  schema::Bundle::Reader description_;
  Expressions expressions_;
  std::unique_ptr<char, Unmap> code_;
  std::vector<Kernel> kernels_;
  std::vector<const void*> weights_;
  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<const void>> on_devices_;
};

}  // namespace kiln::runtime
