#include "artifacts/shared_entry.h"

#include "protocol/message.h"

namespace kiln {
namespace {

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

std::string SharedEntry::Sealed(const std::optional<SigningKey>& signer) const {
  Draft<schema::SharedEntry> message;
  Write(*message);
  const std::string content = message.Bytes();
  return content + (signer ? signer->Seal(kPurpose, content) : std::string(kSealBytes, '\0'));
}

SharedEntry SharedEntry::Unseal(std::string_view sealed, const TrustedKeys& trusted) try {
  Require(sealed.size() > kSealBytes, "it is too short for an entry");
  const std::string_view content = sealed.substr(0, sealed.size() - kSealBytes);
  const std::string_view seal = sealed.substr(content.size());
  const bool blank = seal.find_first_not_of('\0') == std::string_view::npos;
  if (!trusted.keys.empty()) trusted.Verify(kPurpose, content, blank ? "" : seal);
  return From(*Parsed<schema::SharedEntry>(content));
} catch (const kj::Exception&) {
  throw InvalidInput("it is malformed");
}

}  // namespace kiln
