#include "artifacts/postgres/postgres_ledger.h"

#include <future>

#include "artifacts/postgres/ledger_schema.h"
#include "artifacts/store/store.h"
#include "base/message.h"

namespace kiln::artifacts {
namespace {

using std::chrono::milliseconds;

constexpr uint64_t kRowsPerPage = 2000;
constexpr uint64_t kBytesPerPage = uint64_t{8} << 20;
// How long a call waits for a connection that it has just begun to make.
constexpr milliseconds kWaitForConnection(200);

// Each change is one statement. A coordinator that is paused between two can then hold no lock.
// Each also locks the row of kiln_farm, so it happens wholly before or wholly after a new term.
constexpr const char* kRead = R"(
  SELECT farm.version, farm.term, farm.sequence, farm.pruned,
    CASE WHEN farm.expires > clock_timestamp() THEN farm.leader ELSE '' END, farm.idle::int::bigint,
    (SELECT coalesce((SELECT sequence FROM kiln_terms WHERE epoch = asked.epoch + 1), farm.sequence)
     FROM kiln_terms AS asked WHERE term = $1::bigint),
    page.found, page.sequence, page.name, page.value
  FROM kiln_farm AS farm LEFT JOIN (
    SELECT *, count(*) OVER () AS found,
      sum(length(value)) OVER (ORDER BY sequence, name) - coalesce(length(value), 0) AS earlier
    FROM (SELECT sequence, name, value FROM kiln_rows WHERE (sequence, name) > ($2::bigint, $3::bytea)
          ORDER BY sequence, name LIMIT $4::bigint) AS next
  ) AS page ON coalesce(page.earlier, 0) < $5::bigint
  ORDER BY page.sequence, page.name)";
enum ReadColumn : uint8_t {
  kVersion,
  kTerm,
  kSequence,
  kPruned,
  kLeader,
  kIdle,
  kEndOfTerm,
  kFound,
  kRowSequence,
  kName,
  kValue
};

constexpr const char* kLookUp =
    "SELECT name, value FROM kiln_rows WHERE name = ANY($1::bytea[]) AND value IS NOT NULL";

constexpr const char* kAcquire = R"(
  WITH won AS (
    UPDATE kiln_farm SET epoch = epoch + 1, term = $1::bigint, leader = $2::text, idle = false,
      expires = clock_timestamp() + $3::bigint * interval '1 ms'
    WHERE version = 1 AND (expires <= clock_timestamp() OR (idle AND $4::bigint = 1))
    RETURNING epoch, term, leader, sequence)
  INSERT INTO kiln_terms SELECT epoch, term, leader, now(), sequence FROM won RETURNING epoch)";

constexpr const char* kRenew = R"(
  UPDATE kiln_farm SET expires = clock_timestamp() + $2::bigint * interval '1 ms', idle = $3::bigint = 1
  WHERE version = 1 AND term = $1::bigint RETURNING epoch)";

constexpr const char* kResign =
    "UPDATE kiln_farm SET expires = '-infinity' WHERE term = $1::bigint";

constexpr const char* kCommit = R"(
  WITH fence AS (
    UPDATE kiln_farm SET sequence = sequence + 1
    WHERE version = 1 AND term = $1::bigint AND sequence = $2::bigint RETURNING sequence),
  written AS (
    INSERT INTO kiln_rows SELECT name, value, sequence, now()
    FROM fence, unnest($3::bytea[], $4::bytea[]) AS given(name, value)
    ON CONFLICT (name) DO UPDATE
    SET value = excluded.value, sequence = excluded.sequence, changed = excluded.changed)
  SELECT sequence FROM fence)";

constexpr const char* kPrune = R"(
  WITH old AS (
    SELECT name, sequence FROM kiln_rows WHERE value IS NULL AND changed < now() - interval '1 day'
    ORDER BY changed LIMIT 10000),
  fence AS (
    UPDATE kiln_farm SET pruned = greatest(pruned, (SELECT max(sequence) FROM old))
    WHERE version = 1 AND term = $1::bigint AND EXISTS (SELECT FROM old) RETURNING pruned)
  DELETE FROM kiln_rows USING old, fence
  WHERE kiln_rows.name = old.name AND kiln_rows.sequence = old.sequence)";

bool IsSealed(std::string_view row) {
  return row.starts_with(kRecordRows) && row.substr(1) == kFarmKeyRecord;
}

class PostgresLedger : public Ledger {
 public:
  PostgresLedger(DatabaseAddress address, const FarmSecret& secret, milliseconds lease)
      : address_(std::move(address)), secret_(secret), lease_(lease) {
    try {
      connection_ = Connect();
    } catch (const Error& error) {
      if (error.is_refusal()) throw error.In("the database " + address_.name);
      failure_ = error.what();
    }
  }

  Page Read(uint64_t term, const Cursor& after) override {
    const SqlRows rows = Run(kRead, {SqlValue::Bigint(term),
                                     SqlValue::Bigint(after.sequence),
                                     {after.row},
                                     SqlValue::Bigint(kRowsPerPage),
                                     SqlValue::Bigint(kBytesPerPage)});
    const auto number = [&](int column) { return rows.Bigint(0, column).value_or(0); };
    RequireSchemaVersion(number(kVersion));
    Page page{{number(kTerm), number(kSequence), number(kPruned),
               rows.Bytes(0, kLeader).value_or(""), number(kIdle) != 0},
              rows.Bigint(0, kEndOfTerm)};
    if (number(kFound) == 0) return page;
    page.rows = RowsIn(rows, kName);
    if (number(kFound) == kRowsPerPage || number(kFound) > rows.size())
      page.more = {rows.Bigint(rows.size() - 1, kRowSequence).value_or(0), page.rows.back().first};
    return page;
  }

  Batch LookUp(const std::vector<std::string>& rows) override {
    return RowsIn(Run(kLookUp, {SqlValue::ByteaArray({rows.begin(), rows.end()})}), 0);
  }

  std::optional<Lease> Acquire(uint64_t term, const std::string& leader, bool from_idle) override {
    const SqlRows won = Run(kAcquire, {SqlValue::Bigint(term),
                                       {leader},
                                       SqlValue::Bigint(lease_.count()),
                                       SqlValue::Bigint(from_idle ? 1 : 0)});
    if (won.size() == 0) return std::nullopt;
    return Lease{won.Bigint(0, 0).value_or(0), term};
  }

  bool Renew(uint64_t term, bool is_idle) override {
    return Run(kRenew, {SqlValue::Bigint(term), SqlValue::Bigint(lease_.count()),
                        SqlValue::Bigint(is_idle ? 1 : 0)})
               .size() > 0;
  }

  void Resign(uint64_t term) override { Run(kResign, {SqlValue::Bigint(term)}); }

  bool Commit(uint64_t term, uint64_t sequence, const Batch& rows) override {
    std::vector<std::optional<std::string_view>> names;
    std::vector<std::optional<std::string_view>> values;
    std::string sealed;
    for (const auto& [name, value] : rows) {
      names.emplace_back(name);
      values.emplace_back(value);
      if (value && IsSealed(name)) values.back() = sealed = secret_.Seal(*value);
    }
    return Run(kCommit, {SqlValue::Bigint(term), SqlValue::Bigint(sequence),
                         SqlValue::ByteaArray(names), SqlValue::ByteaArray(values)})
               .size() > 0;
  }

  void Prune(uint64_t term) override { Run(kPrune, {SqlValue::Bigint(term)}); }

 private:
  // The leader gives up on a silent server while its lease still runs.
  SqlConnection Connect() const {
    SqlConnection connection(address_, lease_ * 3 / 5);
    PrepareSchema(connection, secret_);
    return connection;
  }

  SqlRows Run(const char* statement, const std::vector<SqlValue>& values) {
    try {
      if (!connection_ && !connecting_.valid()) {
        connecting_ = std::async(std::launch::async, [this] { return Connect(); });
        connecting_.wait_for(kWaitForConnection);
      }
      if (!connection_ && connecting_.wait_for(milliseconds()) == std::future_status::ready)
        connection_ = connecting_.get();
      if (connection_) return connection_->Run(statement, values);
    } catch (...) {
      connection_.reset();
      failure_ = CurrentError().what();
    }
    throw MustWait("the database ", address_.name, " is away: ", failure_);
  }

  // The names are in this column, and the values in the next.
  Batch RowsIn(const SqlRows& rows, int column) const {
    Batch batch;
    for (size_t i = 0; i < rows.size(); ++i) {
      auto& [name, value] =
          batch.emplace_back(rows.Bytes(i, column).value_or(""), rows.Bytes(i, column + 1));
      if (!value || !IsSealed(name)) continue;
      value = secret_.Open(*value);
      Require(value.has_value(),
              "the farm's key in the database is damaged, or has another secret");
    }
    return batch;
  }

  const DatabaseAddress address_;
  const FarmSecret secret_;
  const milliseconds lease_;
  std::optional<SqlConnection> connection_;
  std::string failure_;
  std::future<SqlConnection> connecting_;
};

}  // namespace

std::unique_ptr<Ledger> OpenPostgresLedger(const DatabaseAddress& address, const FarmSecret& secret,
                                           milliseconds lease) {
  return std::make_unique<PostgresLedger>(address, secret, lease);
}

}  // namespace kiln::artifacts
