// How tensors travel to and from an emulated run: a line of text for each, and then its bytes.
#pragma once

#include <iomanip>
#include <istream>

#include "runtime/session.h"
#include "runtime/slot.h"

namespace kiln::tests {

inline void WriteTensors(const std::vector<runtime::TensorView>& views, std::ostream& out) {
  for (const runtime::TensorView& view : views) {
    out << std::quoted(view.name) << " " << static_cast<int>(view.type) << " " << view.shape.size();
    for (const int64_t extent : view.shape) out << " " << extent;
    out << "\n" << BytesOf(view);
  }
}

// Reads what WriteTensors wrote. The views point into slots that are appended to `memory`, with
// guard bytes around each.
inline std::vector<runtime::TensorView> ReadTensors(std::istream& in,
                                                    std::vector<runtime::Slot>& memory) {
  std::vector<runtime::TensorView> views;
  int type = 0;
  size_t rank = 0;
  for (std::string name; in >> std::quoted(name) >> type >> rank;) {
    runtime::TensorView view{name, static_cast<ElementType>(type), std::vector<int64_t>(rank)};
    for (int64_t& extent : view.shape) in >> extent;
    const int64_t bytes = std::ssize(BytesOf(view));
    char* data = memory.emplace_back().Reserve(bytes, true);
    in.ignore().read(data, bytes);
    view.data = data;
    views.push_back(view);
  }
  return views;
}

}  // namespace kiln::tests
