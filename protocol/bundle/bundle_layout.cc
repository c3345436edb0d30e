#include "protocol/bundle/bundle_layout.h"

#include <algorithm>
#include <cstring>

#include "base/checksum.h"
#include "base/error.h"
#include "protocol/signing/signing.h"

namespace kiln::protocol {

void RequireKnownVersion(const BundleHeader& header) {
  if (header.version < 1 || header.version > kBundleVersion) {
    throw Unsupported("the bundle has format version ", header.version,
                      ", and this runtime reads versions 1 to ", kBundleVersion);
  }
}

BundleLayout::BundleLayout(std::string_view file) {
  Require(file.starts_with({kBundleMagic.data(), kBundleMagic.size()}),
          "not a Kiln bundle; make one with kiln compile");
  Require(file.size() >= sizeof(header) + sizeof(trailer), "the bundle is truncated");
  std::memcpy(&header, file.data(), sizeof(header));
  RequireKnownVersion(header);
  const uint64_t program_bytes =
      sizeof(header) + header.description_bytes + header.code_bytes + header.sharing_bytes;
  const uint64_t size = program_bytes + header.weight_bytes + sizeof(trailer);
  Require(std::max({header.description_bytes, header.code_bytes, header.sharing_bytes,
                    header.weight_bytes}) < file.size() &&
              (size == file.size() || size + kSignatureBlockBytes == file.size()),
          "the bundle is truncated or damaged: its size is not the one that its header gives");
  program = file.substr(0, program_bytes);
  description = program.substr(sizeof(header), header.description_bytes);
  code = program.substr(sizeof(header) + description.size(), header.code_bytes);
  sharing = program.substr(program_bytes - header.sharing_bytes);
  weights = file.substr(program_bytes, header.weight_bytes);
  content = file.substr(0, size);
  signature_block = file.substr(size);
  std::memcpy(&trailer, weights.end(), sizeof(trailer));
  Checksum checksum;
  checksum.Add(program);
  checksum.Add(trailer.source());
  Require(checksum.value() == trailer.program_checksum,
          "the bundle is damaged: its code does not match its checksum");
}

bool BundleLayout::WeightsAreIntact() const {
  return ChecksumOf(weights) == trailer.weight_checksum;
}

}  // namespace kiln::protocol
