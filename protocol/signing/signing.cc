#include "protocol/signing/signing.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "protocol/signing/key_source.h"

namespace kiln::protocol {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kDashes = "-----";
constexpr size_t kSignerDigits = 16;
// In DER, a key is one of these prefixes followed by its 32 bytes (RFC 8410).
constexpr std::string_view kPublicPrefix = "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"sv;
constexpr std::string_view kPrivatePrefix =
    "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"sv;

// The library is loaded on first use, so that a runtime that checks no signature does not need it.
void* SymbolNamed(const char* name) {
  static void* const library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NODELETE);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    throw Unsupported("signatures need libcrypto.so.3 of OpenSSL 3, which cannot be loaded");
  return function;
}

// Looks up a function of libcrypto, and gives it the type that OpenSSL's header declares.
#define KILN_OPENSSL(function) reinterpret_cast<decltype(&(function))>(SymbolNamed(#function))

static_assert(OPENSSL_VERSION_MAJOR == 3, "the headers must be those of libcrypto.so.3");

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
using Stream = std::unique_ptr<BIO, decltype(&BIO_free)>;

const unsigned char* Bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* WritableBytes(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

template <typename Object>
Object* Made(Object* object) {
  if (object == nullptr) throw Internal("OpenSSL could not make an object");
  return object;
}

// `make` is OpenSSL's constructor for either a raw private key or a raw public key.
Key KeyFrom(decltype(&EVP_PKEY_new_raw_public_key) make, std::string_view bytes) {
  return {Made(make(EVP_PKEY_ED25519, nullptr, Bytes(bytes), bytes.size())),
          KILN_OPENSSL(EVP_PKEY_free)};
}

Key PrivateKeyFrom(std::string_view seed) {
  return KeyFrom(KILN_OPENSSL(EVP_PKEY_new_raw_private_key), seed);
}

// `start` is either EVP_DigestSignInit or EVP_DigestVerifyInit.
Context Started(decltype(&EVP_DigestSignInit) start, const Key& key) {
  Context context(Made(KILN_OPENSSL(EVP_MD_CTX_new)()), KILN_OPENSSL(EVP_MD_CTX_free));
  if (start(context.get(), nullptr, nullptr, nullptr, key.get()) != 1)
    throw Internal("OpenSSL has no Ed25519");
  return context;
}

Stream Owned(BIO* stream) { return {Made(stream), KILN_OPENSSL(BIO_free)}; }

// Returns the bytes that are actually signed.
std::string Statement(std::string_view purpose, Parts content) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  const Context context(Made(KILN_OPENSSL(EVP_MD_CTX_new)()), KILN_OPENSSL(EVP_MD_CTX_free));
  const auto add = [&, update = KILN_OPENSSL(EVP_DigestUpdate)](std::string_view part) {
    return update(context.get(), part.data(), part.size()) == 1;
  };
  if (KILN_OPENSSL(EVP_DigestInit)(context.get(), KILN_OPENSSL(EVP_sha256)()) != 1 ||
      !std::ranges::all_of(content, add) ||
      KILN_OPENSSL(EVP_DigestFinal)(context.get(), WritableBytes(digest), nullptr) != 1)
    throw Internal("OpenSSL has no SHA-256");
  return Cat("kiln ", purpose, "\n", digest);
}

std::string PemOf(const char* name, const std::string& der) {
  const Stream stream = Owned(KILN_OPENSSL(BIO_new)(KILN_OPENSSL(BIO_s_mem)()));
  if (KILN_OPENSSL(PEM_write_bio)(stream.get(), name, "", Bytes(der), std::ssize(der)) <= 0)
    throw Internal("OpenSSL could not write a key");
  char* text = nullptr;
  const auto size =
      KILN_OPENSSL(BIO_ctrl)(stream.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&text));
  return {text, static_cast<size_t>(size)};
}

// Puts each marker and each body on a line of its own, in PEM whose lines were joined or indented.
// Text with anything else in it is left as it is, so that a key in a comment stays there.
std::string WithPemLines(const std::string& text) {
  const auto belongs = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::isspace(c) != 0 || "+/=-"sv.find(c) != std::string::npos;
  };
  std::istringstream words(text);
  std::string joined;
  for (std::string word; words >> word;) joined += word + " ";
  if (!joined.starts_with(kDashes) || !std::ranges::all_of(joined, belongs)) return text;
  std::string lines;
  for (size_t start = 0; start < joined.size();) {
    const size_t end = std::min(joined.find(kDashes, start), joined.size());
    std::string piece = joined.substr(start, end - start);
    if (piece.starts_with("BEGIN ") || piece.starts_with("END ")) {
      lines += Cat(kDashes, piece, kDashes, "\n");
    } else {
      std::erase(piece, ' ');
      if (!piece.empty()) lines += piece + "\n";
    }
    start = end + kDashes.size();
  }
  return lines;
}

// A label with other characters may have swallowed a key, and must not be quoted.
bool IsPlainLabel(const std::string& label) {
  return label.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 ") == std::string::npos;
}

// Returns the raw keys in PEM text. `kind` is the label that every block must have, such as "PUBLIC
// KEY", and `prefix` is the DER prefix of that kind of key.
std::vector<std::string> KeysIn(std::string_view text, std::string_view kind,
                                std::string_view prefix) {
  const auto is_key = [&](std::string_view der) {
    return der.starts_with(prefix) && der.size() == prefix.size() + kKeyBytes;
  };
  // A block's body without its markers has been decoded already.
  if (is_key(text)) return {std::string(text.substr(prefix.size()))};
  // Concatenated files may have a byte order mark on any line, which would make OpenSSL skip the
  // block that starts there.
  std::string plain(text);
  std::erase_if(plain, [](char c) { return static_cast<unsigned char>(c) > '~'; });
  plain = WithPemLines(plain);
  const Stream stream =
      Owned(KILN_OPENSSL(BIO_new_mem_buf)(plain.c_str(), static_cast<int>(plain.size())));
  std::vector<std::string> keys;
  char* name = nullptr;
  char* header = nullptr;
  unsigned char* data = nullptr;
  for (long size = 0;
       KILN_OPENSSL(PEM_read_bio)(stream.get(), &name, &header, &data, &size) == 1;) {
    const std::string label = name;
    const std::string der(data, data + size);
    for (void* each : std::initializer_list<void*>{name, header, data})
      KILN_OPENSSL(CRYPTO_free)(each, OPENSSL_FILE, OPENSSL_LINE);
    Require(IsPlainLabel(label), "it holds a block with a malformed label");
    Require(label == kind, "it holds a block '", label, "', where '", kind, "' is wanted");
    Require(is_key(der), "it holds a key that is not Ed25519");
    keys.push_back(der.substr(prefix.size()));
  }
  KILN_OPENSSL(ERR_clear_error)();
  Require(!keys.empty() || plain.find(Cat("BEGIN ", kind)) == std::string::npos, "its '", kind,
          "' is cut short or damaged");
  Require(!keys.empty(), "it holds no '", kind, "' in PEM; kiln keys signing makes a pair");
  return keys;
}

std::set<std::string> PublicKeysIn(std::string_view text) {
  const std::vector<std::string> keys = KeysIn(text, "PUBLIC KEY", kPublicPrefix);
  return {keys.begin(), keys.end()};
}

}  // namespace

SigningKey SigningKey::Generate() {
  std::string seed(kKeyBytes, '\0');
  if (KILN_OPENSSL(RAND_priv_bytes)(WritableBytes(seed), int{kKeyBytes}) != 1)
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
  const std::vector<std::string> keys = KeysIn(ReadKeyText(path), "PRIVATE KEY", kPrivatePrefix);
  Require(keys.size() == 1, "it holds several keys, and only one can sign");
  return FromSeed(keys[0]);
} catch (const Error& error) {
  throw error.In(NameOfKey(path, "--signing-key or $KILN_SIGNING_KEY"));
}

std::string SigningKey::PublicKey() const {
  std::string key(kKeyBytes, '\0');
  size_t size = key.size();
  if (KILN_OPENSSL(EVP_PKEY_get_raw_public_key)(PrivateKeyFrom(seed_).get(), WritableBytes(key),
                                                &size) != 1)
    throw Internal("OpenSSL gave no public key");
  return key;
}

std::string SigningKey::Pem() const { return PemOf("PRIVATE KEY", Cat(kPrivatePrefix, seed_)); }

std::string SigningKey::PublicPem() const {
  return PemOf("PUBLIC KEY", Cat(kPublicPrefix, PublicKey()));
}

std::string SigningKey::Sign(std::string_view purpose, Parts content) const {
  const std::string statement = Statement(purpose, content);
  const Key key = PrivateKeyFrom(seed_);
  const Context context = Started(KILN_OPENSSL(EVP_DigestSignInit), key);
  std::string signature(kSignatureBlockBytes - kKeyBytes, '\0');
  size_t size = signature.size();
  if (KILN_OPENSSL(EVP_DigestSign)(context.get(), WritableBytes(signature), &size, Bytes(statement),
                                   statement.size()) != 1)
    throw Internal("OpenSSL could not sign");
  return PublicKey() + signature;
}

void TrustedKeys::AddPem(std::string_view text) { keys.merge(PublicKeysIn(UnwrapKey(text))); }

void TrustedKeys::Read(const std::filesystem::path& path) try {
  keys.merge(PublicKeysIn(ReadKeyText(path)));
} catch (const Error& error) {
  throw error.In(NameOfKey(path, "--trust or --remote-trust"));
}

void TrustedKeys::Verify(std::string_view purpose, Parts content,
                         std::string_view signature_block) const {
  Require(signature_block.size() == kSignatureBlockBytes, "it is not signed");
  const std::string_view signer = signature_block.substr(0, kKeyBytes);
  Require(keys.contains(signer), "it is signed by the key ", SignerOf(signature_block),
          ", which is not trusted");
  const std::string statement = Statement(purpose, content);
  const Key key = KeyFrom(KILN_OPENSSL(EVP_PKEY_new_raw_public_key), signer);
  const Context context = Started(KILN_OPENSSL(EVP_DigestVerifyInit), key);
  const std::string_view signature = signature_block.substr(kKeyBytes);
  Require(KILN_OPENSSL(EVP_DigestVerify)(context.get(), Bytes(signature), signature.size(),
                                         Bytes(statement), statement.size()) == 1,
          "it does not match its signature: it was changed after it was signed");
}

std::string SignerOf(std::string_view signature_block) {
  return HexOf(signature_block.substr(0, kSignerDigits / 2));
}

}  // namespace kiln::protocol
