#pragma once

// Reads checkpoints in the safetensors format.

#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/element_type.h"
#include "base/mapped_file.h"

namespace kiln::protocol {

// The limit on the JSON of a checkpoint's header or index.
inline constexpr size_t kMaxCheckpointJsonBytes = size_t{16} << 20;

// A tensor in a mapped file.
struct StoredTensor {
  ElementType type;
  std::vector<int64_t> shape;
  std::string_view bytes;  // Little-endian and row-major, and not aligned.
  const MappedFile* file = nullptr;

  int64_t elements() const { return std::ssize(bytes) / BytesOf(type); }
};
using StoredTensors = std::map<std::string, StoredTensor>;

class Checkpoint {
 public:
  // `path` is a file, the index of a sharded checkpoint, any of its shards, or the folder of one of
  // these. Errors name the file.
  explicit Checkpoint(const std::filesystem::path& path);

  const StoredTensors& tensors() const { return tensors_; }
  const std::deque<MappedFile>& files() const { return files_; }

 private:
  void ReadIndex(const std::filesystem::path& path);
  void ReadFile(const std::filesystem::path& path);

  std::deque<MappedFile> files_;
  StoredTensors tensors_;
};

// Returns the file that stands for the checkpoint at `path`: its index if it has one, and otherwise
// its first shard or its only file.
std::filesystem::path MainFileOf(const std::filesystem::path& path);
// Returns the name of that file without its extensions and the number of its shard.
std::string StemOfCheckpoint(const std::filesystem::path& main_file);

// Returns whether a shell's pattern in `patterns` matches a tensor's name or a module around it.
bool MatchesTensor(const std::vector<std::string>& patterns, const std::string& name);

}  // namespace kiln::protocol
