#include "client/build/remote_settings.h"

#include "artifacts/remote/aws_provider.h"
#include "artifacts/remote/aws_settings.h"
#include "artifacts/remote/remote_url.h"
#include "base/message.h"
#include "protocol/http/http_connection.h"

namespace kiln::client {
namespace {

using protocol::SigningKey;
using protocol::TrustedKeys;

namespace fs = std::filesystem;

constexpr std::string_view kS3Scheme = "s3://";

void WriteBucket(const std::string& url, fs::path& certificates, schema::RemoteCache::Builder out) {
  const artifacts::AwsSettings aws = artifacts::ReadAwsSettings();
  out.setUrl(artifacts::BucketUrl(aws.s3_endpoint, aws.region, url.substr(kS3Scheme.size())));
  out.setName(url);
  out.setRegion(aws.region);
  if (certificates.empty()) certificates = aws.certificates;
}

void WriteCertificates(fs::path certificates, schema::RemoteCache::Builder out) {
  if (certificates.empty()) certificates = protocol::SystemCertificates();
  if (!certificates.empty()) out.setCertificates(fs::canonical(certificates).string());
}

// The credentials are fetched here, because the process that has the store may have another
// environment.
void WriteAwsCredentials(schema::RemoteCache::Builder out) {
  artifacts::FetchAwsCredentials().Write(out);
  out.setAwsEnvironment(AsData(artifacts::AwsEnvironment().view()));
}

std::string SettingsOf(const RemoteArguments& arguments) {
  Draft<schema::RemoteCache> out;
  const std::vector<std::string>& headers = arguments.headers;
  fs::path certificates = arguments.certificates;
  if (arguments.url.starts_with(kS3Scheme)) {
    WriteBucket(arguments.url, certificates, *out);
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
  WriteCertificates(certificates, *out);

  TrustedKeys trusted = ReadTrustedKeys(arguments.trusted);
  const std::optional<SigningKey> signer = ReadSigningKey(arguments.signing_key);
  Require(signer || !arguments.write, "writing needs --signing-key; kiln keys signing makes one");
  if (signer) trusted.keys.insert(signer->PublicKey());
  if (signer && arguments.write) out->setSigningKey(AsData(signer->seed()));
  Require(!trusted.keys.empty(),
          "entries are machine code, so --remote-trust must name a public key that signs them");
  auto keys = out->initTrusted(trusted.keys.size());
  for (uint32_t i = 0; const std::string& key : trusted.keys) keys.set(i++, AsData(key));
  if (arguments.url.starts_with(kS3Scheme)) WriteAwsCredentials(*out);
  return out.Bytes();
}

}  // namespace

std::string RemoteSettingsOf(const RemoteArguments& arguments) try {
  return arguments.url.empty() ? "" : SettingsOf(arguments);
} catch (...) {
  throw CurrentError().In("--remote-cache");
}

std::string BucketSettingsOf(const std::string& url) try {
  if (url.empty()) return "";
  Require(url.starts_with(kS3Scheme), "it must be of the form s3://BUCKET/PREFIX");
  Draft<schema::RemoteCache> out;
  fs::path certificates;
  WriteBucket(url, certificates, *out);
  WriteCertificates(certificates, *out);
  WriteAwsCredentials(*out);
  return out.Bytes();
} catch (...) {
  throw CurrentError().In("--blobs");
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
