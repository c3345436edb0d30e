#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct pg_conn;
struct pg_result;

namespace kiln::artifacts {

// Where a PostgreSQL database is, and how to connect to it.
struct DatabaseAddress {
  // Reads a postgresql:// URL. Unless that or libpq's variables say otherwise, a server that is not
  // on this machine must prove its name with TLS. Throws an invalid-input error that does not quote
  // the URL, which may hold a password.
  static DatabaseAddress FromUrl(const std::string& url);

  std::string name;  // What messages call it. It has no secret.
  std::vector<std::pair<std::string, std::string>> options;  // libpq's keywords and their values.
};

// A value for a statement, in PostgreSQL's binary form. The statement must state its type.
struct SqlValue {
  static SqlValue Bigint(uint64_t number);
  static SqlValue ByteaArray(const std::vector<std::optional<std::string_view>>& items);

  std::string bytes;  // For text and bytea, this is the value as it is.
};

// The rows of an answer.
class SqlRows {
 public:
  explicit SqlRows(pg_result* result);

  size_t size() const;
  // Each returns nothing for NULL. Throws a transient error if the column is no bigint.
  std::optional<uint64_t> Bigint(size_t row, int column) const;
  std::optional<std::string> Bytes(size_t row, int column) const;

 private:
  std::shared_ptr<pg_result> result_;
};

// One connection, through libpq. It belongs to one thread at a time.
class SqlConnection {
 public:
  // Throws an invalid-input error if the server is there and does not let it in, and otherwise
  // fails with a transient error.
  SqlConnection(const DatabaseAddress& address, std::chrono::milliseconds patience);

  // Runs one statement, as a transaction of its own. It fails if the server is silent for the
  // connection's patience, which is longer for large values. After a failure, which is an
  // invalid-input error if a permission or a table is missing, the connection must not be used.
  SqlRows Run(const std::string& statement, const std::vector<SqlValue>& values = {});

 private:
  void Await(int16_t events, std::chrono::milliseconds patience);

  std::shared_ptr<pg_conn> connection_;
  std::chrono::milliseconds patience_;
};

}  // namespace kiln::artifacts
