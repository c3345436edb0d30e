#include "artifacts/remote/s3_error.h"

#include <algorithm>
#include <cctype>
#include <pugixml.hpp>

namespace kiln::artifacts {
namespace {

constexpr size_t kMaxWordBytes = 63;

std::string WordOrNothing(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  return text.size() <= kMaxWordBytes && std::ranges::all_of(text, is_plain) ? text : "";
}

}  // namespace

S3Error S3ErrorOf(const protocol::HttpAnswer& answer) {
  if (answer.status / 100 == 2) return {};
  pugi::xml_document document;
  document.load_buffer(answer.body.data(), answer.body.size());
  const pugi::xml_node error = document.child("Error");
  return {WordOrNothing(error.child_value("Code")),
          WordOrNothing(answer.bucket_region.empty() ? error.child_value("Region")
                                                     : answer.bucket_region)};
}

}  // namespace kiln::artifacts
