#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/access.h"
#include "protocol/message.h"

namespace kiln {

// The names of one team's published bundles, each with its recent history. Every change is on disk
// when it returns. A tag that is not there is an invalid-input error.
class Tags {
 public:
  struct Change {
    uint64_t number;  // A change that comes twice is carried out once.
    std::string by;
    WallTime time;
  };

  Tags(Store& store, std::string team) : store_(store), team_(std::move(team)) {}

  // The bundles that it has for other targets stay if they are of the same source as these.
  void Point(const std::string& name, std::vector<schema::Published::Reader> bundles,
             const Change& change);
  void Copy(const std::string& name, const std::string& from, const Change& change);
  void RollBack(const std::string& name, uint64_t change);
  void Remove(const std::string& name);
  // Some of those that start with `prefix`, in order.
  void List(const std::string& prefix, const std::string& after,
            schema::FromCoordinator::Builder answer);

  // The keys of the bundles of every version of every team's tags.
  static void AddRoots(Store& store, std::vector<Digest>& roots);

 private:
  std::string RecordName(const std::string& name) const;
  Parsed<schema::Tag> Read(const std::string& name, bool required);
  void Push(const std::string& name, std::vector<schema::Published::Reader> bundles,
            const Change& change);
  void Write(const std::string& name, const std::vector<schema::Tag::Version::Reader>& versions,
             uint64_t rolled_back);

  Store& store_;
  std::string team_;
};

}  // namespace kiln
