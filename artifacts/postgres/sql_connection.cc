#include "artifacts/postgres/sql_connection.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/error.h"
#include "protocol/http/http_connection.h"
#include "protocol/transport/address.h"

namespace kiln::artifacts {
namespace {

constexpr uint32_t kByteaType = 17;
constexpr int kBinary = 1;
// A statement gets one more millisecond for this many bytes of its values.
constexpr size_t kBytesPerMillisecond = 500;

std::string VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing changes them.
  return value == nullptr ? "" : value;
}

// An empty host, a path and a name with an @ are all sockets on this machine.
bool AreAllLocal(const std::string& hosts) {
  return std::ranges::all_of(std::views::split(hosts, ','), [](const auto part) {
    const std::string host(part.begin(), part.end());
    return host.empty() || host[0] == '/' || host[0] == '@' || protocol::Address{host}.IsLoopback();
  });
}

// libpq's messages have several lines, of which the first says what happened.
std::string FirstLine(std::string_view message) {
  return std::string(message.substr(0, message.find('\n')));
}

void AppendWord(std::string& bytes, uint32_t word) {
  word = htobe32(word);
  bytes.append(reinterpret_cast<const char*>(&word), sizeof(word));
}

}  // namespace

DatabaseAddress DatabaseAddress::FromUrl(const std::string& url) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> parsed(
      url.starts_with("postgresql://") || url.starts_with("postgres://")
          ? PQconninfoParse(url.c_str(), nullptr)
          : nullptr,
      PQconninfoFree);
  Require(parsed != nullptr,
          "it is not of the form postgresql://USER@HOST:PORT/DATABASE?OPTION=VALUE, or it has an "
          "option that libpq does not know; in a password, write % as %25");
  std::map<std::string, std::string> options;
  std::map<std::string, std::string> effective;
  for (const PQconninfoOption* option = parsed.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr) options[option->keyword] = effective[option->keyword] = option->val;
    if (option->val == nullptr && option->envvar != nullptr)
      effective[option->keyword] = VariableOrEmpty(option->envvar);
  }
  // libpq takes what follows an @ or a / in a password for the host or the database, and its
  // messages would show that.
  for (const char* keyword : {"host", "port", "dbname"}) {
    Require(!options.contains(keyword) || options[keyword].find('@', 1) == std::string::npos,
            "it has a stray @; in a password, write @ as %40 and / as %2F");
  }
  const auto suggest = [&](const char* keyword, const std::string& value) {
    if (effective[keyword].empty()) options[keyword] = effective[keyword] = value;
  };
  if (!AreAllLocal(effective["host"]) || !AreAllLocal(effective["hostaddr"]) ||
      !effective["service"].empty())
    suggest("sslmode", "verify-full");
  const bool has_own_root =
      std::filesystem::exists(VariableOrEmpty("HOME") + "/.postgresql/root.crt");
  if (effective["sslmode"] == "verify-full" && !has_own_root)
    suggest("sslrootcert", protocol::SystemCertificates());
  if (effective["sslrootcert"] == "system") {
    options["sslrootcert"] = protocol::SystemCertificates();
    suggest("sslmode", "verify-full");
  }
  suggest("target_session_attrs", "read-write");
  suggest("connect_timeout", "3");
  suggest("application_name", "kiln");
  return {Cat(effective["host"], effective["port"].empty() ? "" : ":", effective["port"], "/",
              effective["dbname"]),
          {options.begin(), options.end()}};
}

SqlValue SqlValue::Bigint(uint64_t number) {
  number = htobe64(number);
  return {std::string(reinterpret_cast<const char*>(&number), sizeof(number))};
}

// The header has the number of dimensions, whether there are nulls, the type, the length and the
// first index.
SqlValue SqlValue::ByteaArray(const std::vector<std::optional<std::string_view>>& items) {
  SqlValue value;
  for (const uint32_t word : {1U, 1U, kByteaType, static_cast<uint32_t>(items.size()), 1U})
    AppendWord(value.bytes, word);
  for (const std::optional<std::string_view>& item : items) {
    AppendWord(value.bytes, item ? item->size() : UINT32_MAX);
    value.bytes += item.value_or("");
  }
  return value;
}

SqlRows::SqlRows(pg_result* result) : result_(result, PQclear) {}

size_t SqlRows::size() const { return PQntuples(result_.get()); }

std::optional<std::string> SqlRows::Bytes(size_t row, int column) const {
  if (row >= size()) throw Transient("a row is missing from its tables");
  const int index = static_cast<int>(row);
  if (PQgetisnull(result_.get(), index, column) != 0) return std::nullopt;
  return std::string(PQgetvalue(result_.get(), index, column),
                     PQgetlength(result_.get(), index, column));
}

std::optional<uint64_t> SqlRows::Bigint(size_t row, int column) const {
  const std::optional<std::string> bytes = Bytes(row, column);
  if (!bytes) return std::nullopt;
  uint64_t number = 0;
  if (bytes->size() != sizeof(number)) throw Transient("a column of its tables has another type");
  bytes->copy(reinterpret_cast<char*>(&number), sizeof(number));
  return be64toh(number);
}

SqlConnection::SqlConnection(const DatabaseAddress& address, std::chrono::milliseconds patience)
    : patience_(patience) {
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : address.options) {
    keywords.push_back(keyword.c_str());
    values.push_back(value.c_str());
  }
  keywords.push_back(nullptr);
  values.push_back(nullptr);
  connection_ = {PQconnectdbParams(keywords.data(), values.data(), 0), PQfinish};
  if (PQstatus(connection_.get()) != CONNECTION_OK) {
    const std::string cause = FirstLine(PQerrorMessage(connection_.get()));
    // The second attempt tells a refusal from a server that has only just come up.
    if (PQpingParams(keywords.data(), values.data(), 0) != PQPING_OK) throw Transient(cause);
    connection_ = {PQconnectdbParams(keywords.data(), values.data(), 0), PQfinish};
    Require(PQstatus(connection_.get()) == CONNECTION_OK,
            FirstLine(PQerrorMessage(connection_.get())));
  }
  PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
  PQsetnonblocking(connection_.get(), 1);
}

void SqlConnection::Await(int16_t events, std::chrono::milliseconds patience) {
  pollfd item{PQsocket(connection_.get()), events};
  int ready = 0;
  while ((ready = poll(&item, 1, static_cast<int>(patience.count()))) < 0 && errno == EINTR) {
  }
  if (ready <= 0) throw Transient("it gave no answer in ", patience.count(), " ms");
  if (PQconsumeInput(connection_.get()) == 0)
    throw Transient(FirstLine(PQerrorMessage(connection_.get())));
}

SqlRows SqlConnection::Run(const std::string& statement, const std::vector<SqlValue>& values) {
  PGconn* connection = connection_.get();
  std::chrono::milliseconds patience = patience_;
  std::vector<const char*> pointers;
  std::vector<int> lengths;
  for (const auto& [bytes] : values) {
    pointers.push_back(bytes.data());
    lengths.push_back(static_cast<int>(bytes.size()));
    patience += std::chrono::milliseconds(bytes.size() / kBytesPerMillisecond);
  }
  const std::vector<int> formats(values.size(), kBinary);
  int unsent =
      PQsendQueryParams(connection, statement.c_str(), static_cast<int>(values.size()), nullptr,
                        pointers.data(), lengths.data(), formats.data(), kBinary) == 1
          ? PQflush(connection)
          : -1;
  for (; unsent == 1; unsent = PQflush(connection)) Await(POLLIN | POLLOUT, patience);
  if (unsent != 0) throw Transient(FirstLine(PQerrorMessage(connection)));
  // The transaction is committed only after its rows have been sent, and that can fail too.
  for (SqlRows last(nullptr);;) {
    while (PQisBusy(connection) != 0) Await(POLLIN, patience);
    PGresult* result = PQgetResult(connection);
    if (result == nullptr) return last;
    last = SqlRows(result);
    if (PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK)
      continue;
    const char* state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const std::string cause = FirstLine(PQresultErrorMessage(result));
    Require(state == nullptr || !std::string_view(state).starts_with("42"), cause);
    throw Transient(cause);
  }
}

}  // namespace kiln::artifacts
