#include "client/build/remote_settings.h"

#include <algorithm>

#include "artifacts/remote/remote_url.h"
#include "base/message.h"
#include "client/build/aws.h"
#include "protocol/schema/wire.h"

namespace kiln::client {
namespace {

using protocol::SigningKey;
using protocol::TrustedKeys;

namespace fs = std::filesystem;

constexpr std::string_view kS3Scheme = "s3://";

// Returns the system's CA bundle, or an empty path if none is found. libcurl's own default is a
// file of the toolchain, which an installed Kiln does not have.
fs::path SystemCertificates() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (fs::exists(file)) return file;
  }
  return {};
}

void WriteBucket(const std::string& url, std::vector<std::string>& headers, fs::path& certificates,
                 schema::RemoteCache::Builder out) {
  const std::string path = url.substr(kS3Scheme.size());
  const std::string bucket = protocol::PlainName(path.substr(0, path.find('/')), "a bucket");
  const AwsSettings aws = ReadAwsSettings();
  // Amazon's wildcard certificate does not cover a bucket with dots in its name, so such a bucket
  // goes in the path.
  const bool in_host = aws.endpoint.empty() && bucket.find('.') == std::string::npos;
  const std::string base = aws.endpoint.empty() ? Cat("https://", in_host ? bucket + "." : "",
                                                      "s3.", aws.region, ".amazonaws.com")
                                                : aws.endpoint;
  out.setUrl(artifacts::ParseRemoteUrl(
                 base, in_host ? path.substr(std::min(path.size(), bucket.size() + 1)) : path)
                 .url);
  out.setName(url);
  out.setRegion(aws.region);
  if (!aws.access_key.empty()) out.setUser(aws.access_key + ":" + aws.secret_key);
  if (!aws.token.empty()) headers.push_back("x-amz-security-token: " + aws.token);
  if (certificates.empty()) certificates = aws.certificates;
}

std::string SettingsOf(const RemoteArguments& arguments) {
  Draft<schema::RemoteCache> out;
  std::vector<std::string> headers = arguments.headers;
  fs::path certificates = arguments.certificates;
  if (arguments.url.starts_with(kS3Scheme)) {
    WriteBucket(arguments.url, headers, certificates, *out);
  } else {
    const artifacts::RemoteUrl url = artifacts::ParseRemoteUrl(arguments.url);
    out->setUrl(url.url);
    out->setName(url.url);
    out->setUser(url.user);
  }
  for (const std::string& header : headers) {
    Require(
        header.find(':') != std::string::npos && header.find_first_of("\r\n") == std::string::npos,
        "a header must be one line of the form 'Name: value'");
  }
  Fill(out->initHeaders(headers.size()), headers);
  if (certificates.empty()) certificates = SystemCertificates();
  if (!certificates.empty()) out->setCertificates(fs::canonical(certificates).string());

  TrustedKeys trusted = ReadTrustedKeys(arguments.trusted);
  const std::optional<SigningKey> signer = ReadSigningKey(arguments.signing_key);
  Require(signer || !arguments.write, "writing needs --signing-key; kiln keys signing makes one");
  if (signer) trusted.keys.insert(signer->PublicKey());
  if (signer && arguments.write) out->setSigningKey(AsData(signer->seed()));
  Require(!trusted.keys.empty(),
          "entries are machine code, so --remote-trust must name a public key that signs them");
  auto keys = out->initTrusted(trusted.keys.size());
  for (uint32_t i = 0; const std::string& key : trusted.keys) keys.set(i++, AsData(key));
  return out.Bytes();
}

}  // namespace

std::string RemoteSettingsOf(const RemoteArguments& arguments) try {
  return arguments.url.empty() ? "" : SettingsOf(arguments);
} catch (...) {
  throw CurrentError().In("--remote-cache");
}

TrustedKeys ReadTrustedKeys(const std::vector<fs::path>& files) {
  TrustedKeys trusted;
  for (const fs::path& file : files) trusted.Read(file);
  return trusted;
}

std::optional<SigningKey> ReadSigningKey(const fs::path& file) {
  if (file.empty()) return std::nullopt;
  return SigningKey::Read(file);
}

}  // namespace kiln::client
