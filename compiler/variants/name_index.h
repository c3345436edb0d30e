#pragma once

#include <map>
#include <string>
#include <vector>

namespace kiln::compiler {

// Finds things by the dotted names that PyTorch gives modules and parameters. A module that wraps a
// model puts its own name in front of all of them, so two files may name one tensor differently.
class NameIndex {
 public:
  void Add(const std::string& name, size_t item);

  // Returns the items that have this name behind the fewest wrappers, or else those that are named
  // as it is without its first part.
  std::vector<size_t> Find(const std::string& name) const;

 private:
  struct Entry {
    int wrappers;
    std::vector<size_t> items;
  };

  std::map<std::string, Entry> by_ending_;
};

}  // namespace kiln::compiler
