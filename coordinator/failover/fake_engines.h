#pragma once

// A ledger and a bucket in memory, which several simulated coordinators share.

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "artifacts/store/bucket.h"
#include "artifacts/store/ledger.h"

namespace kiln::coordinator::failover {

using Time = std::chrono::milliseconds;

// Carries one call to an engine. It may run `effect` now, later or never, and throws if the caller
// is to get no answer.
using Carrier = std::function<void(const std::function<void()>& effect)>;

// `effect` must own what it uses, since it may run after the call has failed.
template <typename Effect>
auto Carried(const Carrier& carrier, const Effect& effect) {
  const auto result = std::make_shared<decltype(effect())>();
  carrier([result, effect] { *result = effect(); });
  return *result;
}

struct LedgerState {
  struct Row {
    std::optional<std::string> value;
    uint64_t sequence;
    Time changed;
  };

  const Time& now;
  Time lease;
  std::function<void()> changed;  // Called after each commit.
  bool fences = true;
  std::map<std::string, Row> rows;
  std::vector<std::pair<uint64_t, uint64_t>> terms;  // Each with the last commit before it.
  artifacts::Ledger::Head head;
  Time expires{};
};

class FakeLedger : public artifacts::Ledger {
 public:
  FakeLedger(LedgerState& state, Carrier carrier) : state_(state), carrier_(std::move(carrier)) {}

  Page Read(uint64_t term, const Cursor& after) override {
    return Carried(carrier_, [&state = state_, term, after] {
      Page page{state.head};
      if (state.now >= state.expires) page.head.leader.clear();
      for (size_t i = 0; i < state.terms.size(); ++i) {
        if (state.terms[i].first != term) continue;
        page.end_of_term =
            i + 1 < state.terms.size() ? state.terms[i + 1].second : state.head.sequence;
      }
      if (after.sequence > state.head.sequence) return page;
      std::map<std::pair<uint64_t, std::string>, std::optional<std::string>> later;
      for (const auto& [name, row] : state.rows) {
        if (std::tie(row.sequence, name) > std::tie(after.sequence, after.row))
          later[{row.sequence, name}] = row.value;
      }
      for (const auto& [place, value] : later) {
        page.rows.emplace_back(place.second, value);
        if (page.rows.size() < kRowsPerPage) continue;
        page.more = {place.first, place.second};
        break;
      }
      return page;
    });
  }

  artifacts::Batch LookUp(const std::vector<std::string>& rows) override {
    return Carried(carrier_, [&state = state_, rows] {
      artifacts::Batch found;
      for (const std::string& name : rows) {
        if (state.rows.contains(name) && state.rows.at(name).value)
          found.emplace_back(name, state.rows.at(name).value);
      }
      return found;
    });
  }

  std::optional<artifacts::Lease> Acquire(uint64_t term, const std::string& leader,
                                          bool from_idle) override {
    return Carried(carrier_, [=, &state = state_]() -> std::optional<artifacts::Lease> {
      if (state.now < state.expires && !(from_idle && state.head.leader_is_idle))
        return std::nullopt;
      state.terms.emplace_back(term, state.head.sequence);
      state.head = {term, state.head.sequence, state.head.pruned, leader};
      state.expires = state.now + state.lease;
      return artifacts::Lease{state.terms.size(), term};
    });
  }

  bool Renew(uint64_t term, bool is_idle) override {
    return Carried(carrier_, [=, &state = state_] {
      if (state.head.term != term) return !state.fences;
      state.expires = state.now + state.lease;
      state.head.leader_is_idle = is_idle;
      return true;
    });
  }

  void Resign(uint64_t term) override {
    carrier_([term, &state = state_] {
      if (state.head.term == term) state.expires = {};
    });
  }

  bool Commit(uint64_t term, uint64_t sequence, const artifacts::Batch& rows) override {
    return Carried(carrier_, [=, &state = state_] {
      if (state.fences && (state.head.term != term || state.head.sequence != sequence))
        return false;
      ++state.head.sequence;
      for (const auto& [name, value] : rows)
        state.rows[name] = {value, state.head.sequence, state.now};
      state.changed();
      return true;
    });
  }

  // It forgets every removal, so that coordinators do meet a pruned ledger.
  void Prune(uint64_t term) override {
    carrier_([term, &state = state_] {
      std::erase_if(state.rows, [&](const auto& row) {
        if (row.second.value || state.head.term != term) return false;
        state.head.pruned = std::max(state.head.pruned, row.second.sequence);
        return true;
      });
    });
  }

 private:
  static constexpr size_t kRowsPerPage = 24;

  LedgerState& state_;
  Carrier carrier_;
};

struct BucketState {
  std::function<void()> changed;  // Called after each deletion.
  artifacts::Checksum enforced = artifacts::Checksum::kSha256;
  std::map<std::string, std::string> objects;
};

// A link's URL is the object's path.
class FakeBucket : public artifacts::Bucket {
 public:
  FakeBucket(BucketState& state, Carrier carrier) : state_(state), carrier_(std::move(carrier)) {}

  std::string name() const override { return "in memory"; }
  size_t parallelism() const override { return 1; }

  std::optional<std::string> Get(const std::string& path, size_t /*limit*/) override {
    return Carried(carrier_, [path, &objects = state_.objects] {
      return objects.contains(path) ? std::optional(objects.at(path)) : std::nullopt;
    });
  }
  bool Has(const std::string& path) override { return Get(path, 0).has_value(); }
  void Put(const std::string& path, std::string_view bytes) override {
    carrier_([path, bytes = std::string(bytes), &state = state_] { state.objects[path] = bytes; });
  }
  void Remove(const std::string& path) override {
    carrier_([path, &state = state_] {
      state.objects.erase(path);
      state.changed();
    });
  }

  std::vector<std::string> List(const std::string& folder, const std::string& after) override {
    return Carried(carrier_, [prefix = folder + "/", after, &objects = state_.objects] {
      std::vector<std::string> names;
      for (auto at = objects.upper_bound(prefix + after);
           at != objects.end() && at->first.starts_with(prefix) && names.size() < kNamesPerPage;
           ++at)
        names.push_back(at->first.substr(prefix.size()));
      return names;
    });
  }

  artifacts::Link LinkToGet(const std::string& path) override { return {path}; }
  artifacts::Link LinkToPut(const std::string& path,
                            const artifacts::ExpectedBody& /*body*/) override {
    return {path};
  }
  artifacts::Checksum EnforcedChecksum(const std::string& /*path*/) override {
    return state_.enforced;
  }

 private:
  static constexpr size_t kNamesPerPage = 16;

  BucketState& state_;
  Carrier carrier_;
};

}  // namespace kiln::coordinator::failover
