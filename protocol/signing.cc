#include "protocol/signing.h"

#include <dlfcn.h>

#include <iomanip>
#include <memory>
#include <vector>

#include "protocol/error.h"
#include "protocol/mapped_file.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

constexpr int kEd25519 = 1087;  // NID_ED25519
constexpr int kBioInfo = 3;     // BIO_CTRL_INFO
constexpr size_t kMaxPemBytes = size_t{1} << 20;
constexpr size_t kSignerDigits = 16;
// In DER, a key is one of these and then its 32 bytes (RFC 8410).
constexpr std::string_view kPublicPrefix = "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"sv;
constexpr std::string_view kPrivatePrefix =
    "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"sv;

using Handle = std::unique_ptr<void, void (*)(void*)>;

// The arguments must have the sizes that OpenSSL declares.
template <typename Result, typename... Arguments>
Result Call(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NODELETE);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    throw Unsupported("signatures need libcrypto.so.3 of OpenSSL 3, which cannot be loaded");
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

Handle Owned(void* object, void (*release)(void*)) {
  if (object == nullptr) throw Internal("OpenSSL could not make an object");
  return {object, release};
}

Handle KeyFrom(const char* function, std::string_view bytes) {
  return Owned(Call<void*>(function, kEd25519, nullptr, bytes.data(), bytes.size()),
               [](void* key) { Call<void>("EVP_PKEY_free", key); });
}

Handle Started(const char* function, const Handle& key) {
  Handle context = Owned(Call<void*>("EVP_MD_CTX_new"),
                         [](void* object) { Call<void>("EVP_MD_CTX_free", object); });
  if (Call<int>(function, context.get(), nullptr, nullptr, nullptr, key.get()) != 1)
    throw Internal("OpenSSL has no Ed25519");
  return context;
}

Handle Stream(void* stream) {
  return Owned(stream, [](void* object) { Call<int>("BIO_free", object); });
}

std::string Statement(std::string_view purpose, std::string_view content) {
  std::string digest(32, '\0');
  if (Call<void*>("SHA256", content.data(), content.size(), digest.data()) == nullptr)
    throw Internal("OpenSSL has no SHA-256");
  return Cat("kiln ", purpose, "\n", digest);
}

std::string PemOf(const char* name, const std::string& der) {
  const Handle stream = Stream(Call<void*>("BIO_new", Call<void*>("BIO_s_mem")));
  Call<int>("PEM_write_bio", stream.get(), name, "", der.data(), std::ssize(der));
  char* text = nullptr;
  const auto size = Call<int64_t>("BIO_ctrl", stream.get(), kBioInfo, int64_t{0}, &text);
  return {text, static_cast<size_t>(size)};
}

// `kind` is as in "PUBLIC KEY".
std::vector<std::string> KeysIn(std::string_view text, std::string_view kind,
                                std::string_view prefix) {
  Require(text.size() <= kMaxPemBytes, "it is too large for a file of keys");
  // Files that were joined may have a byte order mark on any line, where OpenSSL skips a block.
  std::string plain(text);
  std::erase_if(plain, [](char c) { return static_cast<unsigned char>(c) > '~'; });
  const Handle stream =
      Stream(Call<void*>("BIO_new_mem_buf", plain.c_str(), static_cast<int>(plain.size())));
  std::vector<std::string> keys;
  char* name = nullptr;
  char* header = nullptr;
  char* data = nullptr;
  for (int64_t size = 0;
       Call<int>("PEM_read_bio", stream.get(), &name, &header, &data, &size) == 1;) {
    const std::string label = name;
    const std::string der(data, size);
    for (char* each : {name, header, data}) Call<void>("CRYPTO_free", each, "", 0);
    Require(label == kind, "it holds a block '", label, "', where '", kind, "' is wanted");
    Require(der.starts_with(prefix) && der.size() == prefix.size() + kKeyBytes,
            "it holds a key that is not Ed25519");
    keys.push_back(der.substr(prefix.size()));
  }
  Call<void>("ERR_clear_error");
  Require(!keys.empty(), "it holds no '", kind, "' in PEM; kiln keys signing makes a pair");
  return keys;
}

}  // namespace

SigningKey SigningKey::Generate() {
  std::string seed(kKeyBytes, '\0');
  if (Call<int>("RAND_priv_bytes", seed.data(), int{kKeyBytes}) != 1)
    throw Transient("the system gives no random numbers");
  return FromSeed(seed);
}

SigningKey SigningKey::FromSeed(std::string_view seed) {
  Require(seed.size() == kKeyBytes, "a signing key cannot have ", seed.size(), " bytes");
  SigningKey key;
  key.seed_ = seed;
  return key;
}

SigningKey SigningKey::Read(const std::filesystem::path& path) try {
  const std::vector<std::string> keys =
      KeysIn(MappedFile(path).bytes(), "PRIVATE KEY", kPrivatePrefix);
  Require(keys.size() == 1, "it holds several keys, and only one can sign");
  return FromSeed(keys[0]);
} catch (const Error& error) {
  throw error.In(path.string());
}

std::string SigningKey::PublicKey() const {
  std::string key(kKeyBytes, '\0');
  size_t size = key.size();
  if (Call<int>("EVP_PKEY_get_raw_public_key", KeyFrom("EVP_PKEY_new_raw_private_key", seed_).get(),
                key.data(), &size) != 1)
    throw Internal("OpenSSL gave no public key");
  return key;
}

std::string SigningKey::Pem() const { return PemOf("PRIVATE KEY", Cat(kPrivatePrefix, seed_)); }

std::string SigningKey::PublicPem() const {
  return PemOf("PUBLIC KEY", Cat(kPublicPrefix, PublicKey()));
}

std::string SigningKey::Seal(std::string_view purpose, std::string_view content) const {
  const std::string statement = Statement(purpose, content);
  const Handle key = KeyFrom("EVP_PKEY_new_raw_private_key", seed_);
  std::string signature(kSealBytes - kKeyBytes, '\0');
  size_t size = signature.size();
  if (Call<int>("EVP_DigestSign", Started("EVP_DigestSignInit", key).get(), signature.data(), &size,
                statement.data(), statement.size()) != 1)
    throw Internal("OpenSSL could not sign");
  return PublicKey() + signature;
}

void TrustedKeys::AddPem(std::string_view text) {
  for (std::string& key : KeysIn(text, "PUBLIC KEY", kPublicPrefix)) keys.insert(std::move(key));
}

void TrustedKeys::Read(const std::filesystem::path& path) try {
  AddPem(MappedFile(path).bytes());
} catch (const Error& error) {
  throw error.In(path.string());
}

void TrustedKeys::Verify(std::string_view purpose, std::string_view content,
                         std::string_view seal) const {
  Require(seal.size() == kSealBytes, "it is not signed");
  const std::string_view signer = seal.substr(0, kKeyBytes);
  Require(keys.contains(signer), "it is signed by the key ", SignerOf(seal),
          ", which is not trusted");
  const std::string statement = Statement(purpose, content);
  const Handle key = KeyFrom("EVP_PKEY_new_raw_public_key", signer);
  const std::string_view signature = seal.substr(kKeyBytes);
  Require(Call<int>("EVP_DigestVerify", Started("EVP_DigestVerifyInit", key).get(),
                    signature.data(), signature.size(), statement.data(), statement.size()) == 1,
          "it does not match its signature: it was changed after it was signed");
}

std::string SignerOf(std::string_view seal) {
  std::ostringstream text;
  for (const unsigned char byte : seal.substr(0, kSignerDigits / 2))
    text << std::hex << std::setw(2) << std::setfill('0') << int{byte};
  return text.str();
}

}  // namespace kiln
