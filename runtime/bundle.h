#pragma once

#include <capnp/serialize.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"
#include "protocol/bundle/bundle_layout.h"
#include "protocol/bundle/kernel_abi.h"
#include "protocol/signing/signing.h"
#include "runtime/bundle_file.h"
#include "runtime/device_copies.h"
#include "runtime/expressions.h"
#include "runtime/weight_section.h"

namespace kiln::runtime {

struct OpenOptions {
  bool check_weights = true;
  // If there are any keys, one of them must have signed the bundle.
  protocol::TrustedKeys trusted;
  // The folder of its shared weights. If this is empty, it is $KILN_SHARED_WEIGHTS, or else the one
  // that the bundle names.
  std::filesystem::path shared_weights;
  std::string target;        // One of the bundle's targets. Empty means the best for this CPU.
  bool all_weights = false;  // Whether to open the shared weights of its other targets too.
  std::string name;          // What errors call the file, if not its path.
};

// An open bundle file, which any number of threads may share. A bundle holds machine code. Its
// checksums detect accidental damage, but only a signature detects tampering. Its weights follow
// their files, so whatever depends on them must be computed inside `storage().Read`.
class Bundle {
 public:
  struct Kernel {
    protocol::KernelFunction function;  // Null for a GPU.
    Expressions needs;
    uint32_t tasks;  // This and scratch_bytes are the indices of lines of `needs`.
    uint32_t scratch_bytes;
  };

  // Maps and checks the file, and throws an error that names it on failure.
  explicit Bundle(const std::filesystem::path& path, const OpenOptions& options = {});
  Bundle(BundleInMemory memory, const OpenOptions& options);

  std::string_view file() const { return file_.bytes(); }
  const BundleFile& storage() const { return file_; }
  const protocol::BundleLayout& layout() const { return file_.layout(); }
  const protocol::BundleHeader& header() const { return layout().header; }
  const WeightSection& weights() const { return weights_; }
  // Returns the description of all the targets. The rest is about the one that was chosen.
  schema::Bundle::Reader root() const { return root_; }

  schema::Bundle::Reader description() const { return description_; }
  const Expressions& expressions() const { return expressions_; }
  const Kernel& kernel(uint32_t index) const { return kernels_.at(index); }
  const std::vector<WeightSection::Weight>& used_weights() const { return used_weights_; }
  const void* weight(uint32_t index) const { return used_weights_.at(index).bytes.data(); }
  std::string_view code() const { return own_code_; }
  // Returns a serialised schema::Metadata, or nothing for a bundle of version 1.
  std::string_view metadata() const;

  // As DeviceCopies::On. `load` is repeated if a file was disturbed while it read the weights.
  const void* OnDevice(int gpu, const DeviceCopies::Load& load) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* start) const;
  };

  // `path` is empty for a bundle in memory.
  void Load(const std::filesystem::path& path, const OpenOptions& options);
  void ChooseTarget(const std::string& wanted);
  void LoadKernels();
  void MakeExecutable(std::string_view code);

  BundleFile file_;
  std::unique_ptr<capnp::FlatArrayMessageReader> message_;
  schema::Bundle::Reader root_;
  schema::Bundle::Reader description_;
  WeightSection weights_;
  Expressions expressions_;
  std::string_view own_code_;
  std::unique_ptr<char, Unmap> code_;
  std::vector<Kernel> kernels_;
  std::vector<WeightSection::Weight> used_weights_;
  DeviceCopies on_devices_;
};

}  // namespace kiln::runtime
