#include "artifacts/bundle/bundle_writer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "artifacts/bundle/background_chunks.h"
#include "artifacts/bundle/pack.h"
#include "artifacts/bundle/sharing_bundle.h"
#include "base/atomic_file.h"
#include "base/checksum.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/message.h"
#include "base/system.h"
#include "protocol/bundle/bundle_layout.h"
#include "protocol/bundle/sections.h"

namespace kiln::artifacts {
namespace {

using protocol::AlignUp;

constexpr size_t kPieceBytes = size_t{128} << 10;
constexpr size_t kBatchBytes = size_t{4} << 20;

// Returns the part of the bundle before the weights: the header, the description and the code.
std::string ProgramOf(schema::Manifest::Reader manifest) {
  const std::string description = CanonicalBytes(manifest.getBundle());
  const std::string_view code = AsView(manifest.getCode());
  const schema::Program::Reader plan = manifest.getBundle().getProgram();
  const bool is_plain = !manifest.getBundle().hasOthers() &&
                        protocol::OwnInputsOf(plan).size() == plan.getInputs().size();
  const protocol::BundleHeader header{
      .version = is_plain ? protocol::kPlainBundleVersion : protocol::kBundleVersion,
      .description_bytes = AlignUp(description.size()),
      .code_bytes = AlignUp(code.size()),
      .weight_bytes = manifest.getWeightBytes()};
  std::string program;
  for (const std::string_view section :
       {BytesOfRecord(header), std::string_view(description), code}) {
    program += section;
    program.resize(AlignUp(program.size()));
  }
  return program;
}

// If the file at `path` already is the bundle that would be written, updates its modification time
// and returns its digest. Otherwise returns nothing.
std::optional<Digest> KeepInPlace(std::string_view program, const BundleInputs& inputs,
                                  const std::filesystem::path& path) {
  std::optional<MappedFile> file;
  std::optional<protocol::BundleLayout> old;
  try {
    if (!inputs.source_digest || !std::filesystem::is_regular_file(path)) return std::nullopt;
    old.emplace(file.emplace(path).bytes());
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  if (old->program != program || !old->signature_block.empty()) return std::nullopt;
  // The source's digest is asked for last, because it may still be being computed.
  Hasher hasher;
  Checksum weights;
  hasher.Add(program);
  for (size_t done = 0; done < old->weights.size(); done += kPieceBytes) {
    inputs.check_in();
    hasher.Add(old->weights.substr(done, kPieceBytes));
    weights.Add(old->weights.substr(done, kPieceBytes));
    if (done % kBatchBytes == 0 && done > 0)
      file->Release(old->weights.substr(done - kBatchBytes, kBatchBytes));
  }
  hasher.Add(BytesOfRecord(old->trailer));
  // The modification time is updated for the sake of tools such as make.
  if (weights.value() != old->trailer.weight_checksum ||
      inputs.source_digest().view() != old->trailer.source() || file->MayHaveChanged() ||
      utimensat(AT_FDCWD, path.c_str(), nullptr, 0) != 0)
    return std::nullopt;
  return hasher.Finish();
}

void RunRecipe(schema::Manifest::Recipe::Reader recipe, const BundleInputs& inputs,
               const std::function<void(std::string_view)>& sink) {
  const schema::WeightSource::Reader source = recipe.getSource();
  const auto checked = [&](std::string_view bytes) {
    if (bytes.size() != source.getElements() * source.getElementBytes())
      throw Internal("a weight is not of the size that the manifest says");
    return bytes;
  };
  // Packing a matrix straight from its transpose saves a slow pass over it.
  if (const int64_t columns = inputs.columns_of_transposed(source); columns > 0) {
    Draft<schema::Packing> packing(recipe.getPacking());
    if (recipe.hasPacking() &&
        ReadFromTranspose(*packing, static_cast<int64_t>(source.getElements()) / columns, columns))
      return Pack(checked(inputs.transpose(source)), source.getElementBytes(), *packing, sink);
  }
  const std::string_view bytes = checked(inputs.weight(source));
  if (!recipe.hasPacking()) return sink(bytes);
  Pack(bytes, source.getElementBytes(), recipe.getPacking(), sink);
}

class BundleWriter {
 public:
  BundleWriter(const BundleInputs& inputs, const std::filesystem::path& path)
      : inputs_(inputs), file_(path) {}

  Digest Write(schema::Manifest::Reader manifest, std::string_view program_bytes) {
    Checksum program;
    Append(program_bytes, program);
    Checksum weights;
    const uint64_t start = size_;
    for (const auto recipe : manifest.getRecipes()) {
      if (size_ - start != recipe.getOffset())
        throw Internal("a weight is not where the manifest says");
      RunRecipe(recipe, inputs_, [&](std::string_view piece) { Append(piece, weights); });
      Align(weights);
    }
    protocol::BundleTrailer trailer{.weight_checksum = weights.value()};
    if (inputs_.source_digest)
      std::ranges::copy(inputs_.source_digest().view(), trailer.source_digest.begin());
    program.Add(trailer.source());
    trailer.program_checksum = program.value();
    Append(BytesOfRecord(trailer), weights);
    background_.Finish();
    file_.Commit();
    return hasher_.Finish();
  }

 private:
  void Append(std::string_view bytes, Checksum& checksum) {
    for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
      const std::string_view piece = bytes.substr(done, kPieceBytes);
      inputs_.check_in();
      checksum.Add(piece);
      background_.Add(piece);
      if (!writes_behind_) file_.Append(piece);
    }
    size_ += bytes.size();
  }

  std::vector<BackgroundChunks::Take> Takers() {
    std::vector<BackgroundChunks::Take> takers = {std::bind_front(&Hasher::Add, &hasher_)};
    if (writes_behind_) takers.emplace_back(std::bind_front(&AtomicFile::Append, &file_));
    return takers;
  }

  void Align(Checksum& checksum) { Append(std::string(AlignUp(size_) - size_, '\0'), checksum); }

  const BundleInputs& inputs_;
  AtomicFile file_;
  Hasher hasher_;
  // Hashing, writing and packing each take about as long as the others. With fewer CPUs than those
  // and the hashing of the model need, it is quicker to write each piece while it is in the cache.
  bool writes_behind_ = UsableCpus() >= 4;
  BackgroundChunks background_{kBatchBytes, Takers()};
  uint64_t size_ = 0;
};

}  // namespace

Digest WriteBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                   const std::filesystem::path& path) {
  const std::string program = ProgramOf(manifest);
  if (const std::optional<Digest> kept = KeepInPlace(program, inputs, path)) return *kept;
  return BundleWriter(inputs, path).Write(manifest, program);
}

Digest WriteSharingBundle(schema::Manifest::Reader manifest, const BundleInputs& inputs,
                          const std::filesystem::path& path, WeightFolder& folder) {
  const auto recipes = SizedRecipesOf(manifest);
  std::vector<std::optional<Digest>> keys;  // A weight that stays in the bundle has none.
  std::vector<schema::WeightSource::Reader> needed;
  for (const auto& [recipe, bytes] : recipes) {
    inputs.check_in();
    std::optional<Digest>& key = keys.emplace_back();
    if (IsWorthSharing(bytes))
      key = DigestOf(Cat(inputs.weight_digest(recipe.getSource()).view(), ArrangementOf(recipe)));
    if (!key || !folder.Recall(*key)) needed.push_back(recipe.getSource());
  }
  inputs.restrict_to(needed);
  SharingBundle bundle(ProgramOf(manifest));
  std::vector<std::pair<Digest, StoredWeight>> added;
  for (size_t i = 0; const auto& [recipe, bytes] : recipes) {
    const std::optional<Digest>& key = keys[i++];
    if (const std::optional<StoredWeight> known = key ? folder.Recall(*key) : std::nullopt) {
      bundle.AddShared(*known);
      continue;
    }
    const auto write = [&](const protocol::ChunkSink& sink) {
      uint64_t size = 0;
      RunRecipe(recipe, inputs, [&](std::string_view piece) {
        inputs.check_in();
        sink(piece);
        size += piece.size();
      });
      if (AlignUp(size) != bytes) throw Internal("a weight is not where the manifest says");
      sink(std::string(bytes - size, '\0'));
    };
    if (key) {
      bundle.AddShared(added.emplace_back(*key, folder.Add(write)).second);
    } else {
      write([&](std::string_view piece) { bundle.AddOwn(piece); });
    }
  }
  // This throws if a file has changed, in which case a weight may not be what its key says.
  const Digest source = inputs.source_digest ? inputs.source_digest() : Digest();
  folder.Remember(added);
  const std::string file = bundle.Finish(folder.LinkFrom(path), source.view());
  WriteFile(path, file);
  return DigestOf(file);
}

std::vector<std::pair<schema::Manifest::Recipe::Reader, uint64_t>> SizedRecipesOf(
    schema::Manifest::Reader manifest) {
  std::vector<std::pair<schema::Manifest::Recipe::Reader, uint64_t>> sized;
  const auto recipes = manifest.getRecipes();
  for (uint32_t i = 0; i < recipes.size(); ++i) {
    const uint64_t end =
        i + 1 < recipes.size() ? recipes[i + 1].getOffset() : manifest.getWeightBytes();
    sized.emplace_back(recipes[i], end - recipes[i].getOffset());
  }
  return sized;
}

}  // namespace kiln::artifacts
