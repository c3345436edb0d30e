#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/message.h"
#include "coordinator/auth/access.h"
#include "coordinator/storage/store_health.h"

namespace kiln::coordinator {

// The names of one team's published bundles, each with its recent history. Every change is on disk
// when its call returns.
class Tags {
 public:
  struct Change {
    uint64_t number;  // Identifies the request, so that a repeated one is carried out once.
    Author author;
    WallTime time;
  };

  Tags(artifacts::Store& store, std::string team) : store_(store), team_(std::move(team)) {}

  // Points the tag at `bundles`, and creates it if necessary. Its bundles for other targets stay if
  // they were compiled from the same source as the new ones.
  void Point(const std::string& name, std::vector<schema::Published::Reader> bundles,
             const Change& change);
  // Gives the tag exactly the bundles of the tag `from`. Throws an invalid-input error if that does
  // not exist.
  void Copy(const std::string& name, const std::string& from, const Change& change);
  // Drops the tag's latest version. Throws an invalid-input error if the tag does not exist or has
  // no earlier version.
  void RollBack(const std::string& name, const Change& change);
  // Drops the tag and its history. It is no error if the tag does not exist.
  void Remove(const std::string& name, const Change& change);
  // Writes the tags that start with `prefix` and sort after `after`, in order, and as many as fit
  // in one answer.
  void List(const std::string& prefix, const std::string& after,
            schema::FromCoordinator::Builder answer);

  // Adds the bundles in every version of every team's tags, which garbage collection must keep.
  static void AddNeeds(artifacts::Store& store, std::vector<Need>& needs);
  // Writes the tags that the caller may see and that changed last, for the dashboard.
  static void WriteLatest(artifacts::Store& store, const Caller& caller,
                          schema::Overview::Builder out);

 private:
  std::string RecordName(const std::string& name) const;
  Parsed<schema::Tag> Read(const std::string& name, bool required);
  void Push(const std::string& name, std::vector<schema::Published::Reader> bundles,
            const Change& change);
  void Write(const std::string& name, const std::vector<schema::Tag::Version::Reader>& versions,
             uint64_t rolled_back, const Change& change, const char* verb);

  artifacts::Store& store_;
  std::string team_;
};

}  // namespace kiln::coordinator
