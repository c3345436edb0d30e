#include "tools/cli/remote_settings.h"

#include <algorithm>

#include "artifacts/remote_url.h"
#include "tools/cli/aws.h"
#include "tools/cli/commands.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kS3Scheme = "s3://";

// libcurl's own default is a file of the toolchain, which an installed Kiln does not have.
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
  const std::string bucket = PlainName(path.substr(0, path.find('/')), "a bucket");
  const AwsSettings aws = ReadAwsSettings();
  // A certificate for *.s3... does not cover a bucket with dots.
  const bool in_host = aws.endpoint.empty() && bucket.find('.') == std::string::npos;
  const std::string base = aws.endpoint.empty() ? Cat("https://", in_host ? bucket + "." : "",
                                                      "s3.", aws.region, ".amazonaws.com")
                                                : aws.endpoint;
  out.setUrl(
      ParseRemoteUrl(base, in_host ? path.substr(std::min(path.size(), bucket.size() + 1)) : path)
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
    const RemoteUrl url = ParseRemoteUrl(arguments.url);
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

  TrustedKeys trusted = TrustedKeysOf(arguments.trusted);
  const std::optional<SigningKey> signer = SigningKeyOf(arguments.signing_key);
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
  throw UsageError(CurrentError().In("--remote-cache").what());
}

TrustedKeys TrustedKeysOf(const std::vector<fs::path>& files) try {
  TrustedKeys trusted;
  for (const fs::path& file : files) trusted.Read(file);
  return trusted;
} catch (const Error& error) {
  throw UsageError(error.what());
}

std::optional<SigningKey> SigningKeyOf(const fs::path& file) {
  if (file.empty()) return std::nullopt;
  return AsUsage([&] { return SigningKey::Read(file); });
}

}  // namespace kiln
