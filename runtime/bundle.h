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
    KernelFunction function;  // Null for a GPU.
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
  std::string_view code() const {
    return file_.bytes().substr(sizeof(header_) + header_.description_bytes, header_.code_bytes);
  }
  std::string_view weights() const { return {code().end(), header_.weight_bytes}; }

  // What `load` gave the first time that it succeeded for this GPU. It lasts as long as the bundle.
  const void* OnDevice(int gpu, const std::function<std::shared_ptr<const void>()>& load) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* start) const;
  };

  void CheckFile(bool check_weights);
  void MakeExecutable(std::string_view code);

  MappedFile file_;
  BundleHeader header_;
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
