#include "artifacts/remote/s3_bucket.h"

#include <kj/encoding.h>

#include <algorithm>
#include <pugixml.hpp>
#include <ranges>

#include "artifacts/remote/object_client.h"
#include "artifacts/remote/presign.h"
#include "artifacts/remote/remote_url.h"
#include "base/message.h"
#include "base/pool.h"

namespace kiln::artifacts {
namespace {

constexpr size_t kParallelRequests = 16;
constexpr std::chrono::minutes kRequestTime(5);
constexpr std::chrono::seconds kRequestStall(8);
constexpr std::chrono::minutes kLinkLife(5);
constexpr size_t kLongestListing = size_t{16} << 20;

std::string Base64Of(std::string_view bytes) { return kj::encodeBase64(AsData(bytes)).cStr(); }

// Returns the parts of an s3:// URL that follow the bucket.
std::vector<std::string> PrefixOf(const std::string& url) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(url, '/')) {
    if (!part.empty()) parts.emplace_back(part.begin(), part.end());
  }
  return {parts.begin() + 2, parts.end()};
}

class S3Bucket : public Bucket {
 public:
  S3Bucket(std::shared_ptr<RemoteServer> server, std::string name, std::stop_token stop)
      : server_(std::move(server)),
        name_(std::move(name)),
        stop_(std::move(stop)),
        clients_([this] {
          return std::make_unique<ObjectClient>(server_, kRequestTime, stop_, kRequestStall);
        }) {}

  std::string name() const override { return name_; }
  size_t parallelism() const override { return kParallelRequests; }

  std::optional<std::string> Get(const std::string& path, size_t limit) override {
    return clients_.Borrow()->Get(path, limit);
  }
  bool Has(const std::string& path) override { return clients_.Borrow()->Has(path); }
  void Put(const std::string& path, std::string_view bytes) override {
    clients_.Borrow()->Put(path, bytes);
  }
  void Remove(const std::string& path) override { clients_.Borrow()->Remove(path); }

  std::vector<std::string> List(const std::string& folder, const std::string& after) override {
    std::vector<std::string> parts = PrefixOf(name_);
    const size_t depth = parts.size();
    parts.push_back(folder + "/");
    const std::string prefix = Join(parts, "/");
    const std::string query =
        Cat("list-type=2&prefix=", UrlEscaped(prefix),
            after.empty() ? "" : "&start-after=" + UrlEscaped(prefix + after));
    std::vector<std::string> names =
        NamesInListing(clients_.Borrow()->Query(query, depth, kLongestListing), prefix);
    if (!names.empty() && names.back() <= after) throw Transient("its listing is out of order");
    return names;
  }

  Link LinkToGet(const std::string& path) override {
    return Presigned(server_->Current(stop_), "GET", path, {}, kLinkLife);
  }

  Link LinkToPut(const std::string& path, const ExpectedBody& body) override {
    const char* header = body.checksum == Checksum::kMd5 ? "content-md5" : "x-amz-checksum-sha256";
    return Presigned(server_->Current(stop_), "PUT", path,
                     {{"content-length", Cat(body.size)}, {header, Base64Of(body.sum)}}, kLinkLife);
  }

  // Some servers take a signed checksum and never compare it, as SeaweedFS 4.18 does with SHA-256.
  Checksum EnforcedChecksum(const std::string& path) override {
    constexpr std::string_view kRight = "right";
    protocol::HttpConnection connection(server_->certificates(), kRequestTime, stop_,
                                        kRequestStall);
    const auto takes = [&](const Link& link, std::string_view bytes) {
      const protocol::HttpAnswer answer =
          connection.Send(link.url, {protocol::HttpRequest::Method::kPut, bytes}, {link.headers});
      if (answer.status == 0) throw Transient(answer.failure);
      if (answer.status / 100 == 5 && answer.status != kNotImplemented)
        throw Transient("a write was answered with HTTP status ", answer.status);
      return answer.status / 100 == 2;
    };
    const auto enforces = [&](Checksum checksum, std::string_view sum) {
      const Link link = LinkToPut(path, {kRight.size(), checksum, std::string(sum)});
      return takes(link, kRight) && !takes(link, "wrong");
    };
    Checksum enforced = Checksum::kSha256;
    if (!enforces(enforced, DigestOf(kRight).view()))
      enforced = enforces(Checksum::kMd5, Md5Of(kRight)) ? Checksum::kMd5 : Checksum::kNone;
    Remove(path);
    return enforced;
  }

 private:
  static constexpr int64_t kNotImplemented = 501;

  std::shared_ptr<RemoteServer> server_;
  std::string name_;
  std::stop_token stop_;
  Pool<ObjectClient> clients_;
};

}  // namespace

BucketOpener S3BucketOpener(schema::RemoteCache::Reader settings) {
  return [server = std::make_shared<RemoteServer>(settings),
          name = AsString(settings.getName())](std::stop_token stop) {
    return std::make_unique<S3Bucket>(server, name, std::move(stop));
  };
}

std::vector<std::string> NamesInListing(std::string_view page, std::string_view prefix) {
  pugi::xml_document document;
  if (!document.load_buffer(page.data(), page.size()) || !document.child("ListBucketResult"))
    throw Transient("its listing is malformed");
  std::vector<std::string> names;
  for (const pugi::xml_node object : document.child("ListBucketResult").children("Contents")) {
    const std::string_view key = object.child_value("Key");
    if (key.starts_with(prefix) && key != prefix) names.emplace_back(key.substr(prefix.size()));
  }
  return names;
}

}  // namespace kiln::artifacts
