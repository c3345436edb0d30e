#include "runtime/weight_section.h"

#include <cstdlib>
#include <set>

#include "base/checksum.h"
#include "protocol/bundle/sections.h"

namespace kiln::runtime {

// A shared file that began or ended inside a weight would leave the signature valid, and yet make a
// kernel read past the file.
WeightSection::WeightSection(const BundleFile& file, schema::Bundle::Reader root) {
  std::string_view own = file.layout().weights;
  if (!file.layout().sharing.empty()) sharing_.emplace(file.layout().sharing);
  const uint64_t total = sharing_ ? sharing().getWeightBytes() : own.size();
  const auto files = sharing().getFiles();
  uint32_t next = 0;
  for (const auto& [offset, bytes] : protocol::WeightRangesOf(root, total)) {
    Weight& weight = weights_[offset];
    if (next < files.size() && files[next].getOffset() == offset) {
      ++next;
      continue;
    }
    Require(bytes <= own.size(), "a weight is outside the bundle");
    weight.bytes = own.substr(0, bytes);
    own.remove_prefix(bytes);
  }
  Require(next == files.size() && own.empty(), "its shared weights are not those of its kernels");
  weights_[total].bytes = own;
}

schema::SharedWeights::Reader WeightSection::sharing() const {
  return sharing_ ? **sharing_ : schema::SharedWeights::Reader();
}

std::filesystem::path WeightSection::FolderFor(const std::filesystem::path& bundle,
                                               const std::filesystem::path& given) const {
  if (!given.empty()) return given;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the runtime does not change the environment.
  const char* variable = std::getenv("KILN_SHARED_WEIGHTS");
  if (variable != nullptr && *variable != '\0') return variable;
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(bundle, error);
  Require(!error, "the bundle has shared weights, and no place from which to find them; give ",
          "their folder, or set KILN_SHARED_WEIGHTS");
  return (real.parent_path() / AsString(sharing().getFolder())).lexically_normal();
}

void WeightSection::OpenShared(BundleFile& file, const std::filesystem::path& folder,
                               const std::vector<schema::Bundle::Reader>& variants, bool check) {
  std::set<uint64_t> used;
  for (const auto variant : variants) {
    for (const uint64_t offset : variant.getWeightOffsets()) used.insert(offset);
  }
  std::shared_ptr<const WeightFolder> opened;
  for (const auto wanted : sharing().getFiles()) {
    if (!used.contains(wanted.getOffset())) continue;
    if (!opened) opened = std::make_shared<const WeightFolder>(folder);
    const auto place = weights_.find(wanted.getOffset());
    auto weight = SharedWeight::Open(opened, wanted, std::next(place)->first - place->first, check);
    place->second = {weight->bytes(), weight.get()};
    file.Include(std::move(weight));
  }
}

WholeBundle WeightSection::Whole(const protocol::BundleLayout& layout,
                                 std::string_view signature_block) const {
  protocol::BundleHeader header = layout.header;
  protocol::BundleTrailer trailer = layout.trailer;
  if (sharing_) {
    header.version = sharing().getVersion();
    header.weight_bytes = sharing().getWeightBytes();
    header.sharing_bytes = 0;
  }
  WholeBundle whole;
  whole.parts = {whole.made.emplace_back(Cat(BytesOfRecord(header), layout.description)),
                 layout.code};
  for (const auto& [offset, weight] : weights_) {
    Require(weight.bytes.data() != nullptr, "a shared weight belongs to no kernel");
    whole.parts.push_back(weight.bytes);
  }
  if (sharing_) {
    Checksum program;
    Checksum weights;
    for (size_t i = 0; i < whole.parts.size(); ++i) (i < 2 ? program : weights).Add(whole.parts[i]);
    program.Add(trailer.source());
    trailer.program_checksum = program.value();
    trailer.weight_checksum = weights.value();
  }
  whole.parts.back() = whole.made.emplace_back(Cat(BytesOfRecord(trailer), signature_block));
  return whole;
}

}  // namespace kiln::runtime
