#pragma once

#include <capnp/serialize.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "protocol/bundle.capnp.h"
#include "protocol/bundle_layout.h"
#include "protocol/kernel_abi.h"
#include "protocol/mapped_file.h"
#include "protocol/signing.h"
#include "runtime/expressions.h"

namespace kiln {

// An open bundle file. It never changes, so any number of threads may share it. A bundle holds
// machine code: its checksums tell damage, and only a signature tells malice.
class Bundle {
 public:
  struct Kernel {
    KernelFunction function;  // Null for a GPU.
    Expressions needs;
    uint32_t tasks;  // Lines of `needs`.
    uint32_t scratch_bytes;
  };

  // Throws an error that names the file. With any trusted keys, one of them must have signed it.
  explicit Bundle(const std::filesystem::path& path, bool check_weights = true,
                  const TrustedKeys& trusted = {});

  std::string_view file() const { return file_.bytes(); }
  const BundleLayout& layout() const { return layout_; }
  const BundleHeader& header() const { return layout_.header; }
  schema::Bundle::Reader description() const { return description_; }
  const Expressions& expressions() const { return expressions_; }
  const Kernel& kernel(uint32_t index) const { return kernels_.at(index); }
  const void* weight(uint32_t index) const { return weights_.at(index); }
  std::string_view code() const {
    return layout_.program.substr(sizeof(BundleHeader) + header().description_bytes);
  }
  std::string_view weights() const { return layout_.weights; }

  // What `load` gave the first time that it succeeded for this GPU. It lasts as long as the bundle.
  const void* OnDevice(int gpu, const std::function<std::shared_ptr<const void>()>& load) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* start) const;
  };

  void MakeExecutable(std::string_view code);

  MappedFile file_;
  BundleLayout layout_;
  std::unique_ptr<capnp::FlatArrayMessageReader> message_;
  schema::Bundle::Reader description_;
  Expressions expressions_;
  std::unique_ptr<char, Unmap> code_;
  std::vector<Kernel> kernels_;
  std::vector<const void*> weights_;
  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<const void>> on_devices_;
};

}  // namespace kiln
