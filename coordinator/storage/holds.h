#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "artifacts/store/collect.h"
#include "coordinator/storage/background.h"

namespace kiln::coordinator {

// Keeps uploads from garbage collection until a build or a tag refers to them. A holder is a build
// that has not been committed, or a client that is publishing.
class Holds {
 public:
  Holds(artifacts::Store& store, Background& background) : store_(store), background_(background) {}

  // Starts a holder if it is new. With `anew`, it also forgets the holder's refusal.
  void Open(const std::string& holder, bool anew);
  // Throws the holder's refusal, or an error if it has ended.
  void RequireOpen(const std::string& holder) const;
  // Holds an entry that the store had already. Does nothing if the holder has ended.
  void Hold(const std::string& holder, const Digest& key);
  // Holds an entry that has just been added for this holder.
  void HoldNew(const std::string& holder, const Digest& key, const std::string& team,
               uint64_t size);
  bool Has(const std::string& holder, const Digest& key) const;

  // Notes that an upload was refused. The holder's later uploads are refused too.
  void Refuse(const std::string& holder, const Error& error);
  // Gives up what the holder holds. If it was refused, the entries that it added are removed.
  // Otherwise they stay until they are collected, so that another try need not send them.
  void Release(const std::string& holder);
  // Does the same, and ends the holder.
  void Close(const std::string& holder);
  // Ends a holder whose entries something else refers to now.
  void Keep(const std::string& holder);

  // The size of the entries that have been added for holders, and that nothing refers to yet.
  const artifacts::BytesByTeam& tentative() const { return tentative_; }
  bool is_removing() const { return removals_ > 0; }
  void AddRoots(std::vector<Digest>& roots) const;

 private:
  struct Holder {
    std::unordered_set<Digest, DigestHash> keys;
    std::optional<Error> refusal;
  };
  struct Held {
    int holders = 0;
    std::string team;  // Empty unless the entry is tentative.
    uint64_t size = 0;
  };

  void Confirm(Held& held);
  artifacts::Task RemoveUnheld(std::vector<Digest> keys);

  artifacts::Store& store_;
  Background& background_;
  std::map<std::string, Holder> holders_;
  std::unordered_map<Digest, Held, DigestHash> held_;
  artifacts::BytesByTeam tentative_;
  int removals_ = 0;
};

}  // namespace kiln::coordinator
