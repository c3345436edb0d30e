#include "artifacts/remote/shared_entry.h"

#include "base/message.h"

namespace kiln::artifacts {
namespace {

using protocol::kSignatureBlockBytes;

constexpr std::string_view kPurpose = "entry";

}  // namespace

SharedEntry SharedEntry::From(schema::SharedEntry::Reader in) {
  Require(in.getVersion() == schema::SharedEntry::FORMAT_VERSION, "it has format version ",
          in.getVersion(), ", and this Kiln reads version ", schema::SharedEntry::FORMAT_VERSION);
  return {Digest::FromBytes(AsView(in.getKey())), std::string(AsView(in.getBytes())),
          in.getSharing(), WallTime(in.getCost())};
}

void SharedEntry::Write(schema::SharedEntry::Builder out) const {
  out.setVersion(schema::SharedEntry::FORMAT_VERSION);
  out.setKey(AsData(key.view()));
  out.setBytes(AsData(bytes));
  out.setSharing(sharing);
  out.setCost(cost.count());
}

std::string SharedEntry::Signed(const std::optional<protocol::SigningKey>& signer) const {
  Draft<schema::SharedEntry> message;
  Write(*message);
  const std::string content = message.Bytes();
  return content +
         (signer ? signer->Sign(kPurpose, content) : std::string(kSignatureBlockBytes, '\0'));
}

SharedEntry SharedEntry::FromSigned(std::string_view signed_entry,
                                    const protocol::TrustedKeys& trusted) try {
  Require(signed_entry.size() > kSignatureBlockBytes, "it is too short for an entry");
  const std::string_view content =
      signed_entry.substr(0, signed_entry.size() - kSignatureBlockBytes);
  const std::string_view signature_block = signed_entry.substr(content.size());
  const bool blank = signature_block.find_first_not_of('\0') == std::string_view::npos;
  if (!trusted.keys.empty()) trusted.Verify(kPurpose, content, blank ? "" : signature_block);
  return From(*Parsed<schema::SharedEntry>(content));
} catch (const kj::Exception&) {
  throw InvalidInput("it is malformed");
}

}  // namespace kiln::artifacts
