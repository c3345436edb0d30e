// Sorting and selection. Elements become unsigned keys that order as the result should, and a key
// together with its position is an item. No two items are equal, so any sort of them is stable.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kMaxInsertedCount = 16;
constexpr int64_t kMinRadixLength = 192;
// Selection pays if it keeps at most one element in this many.
constexpr int64_t kMinSelectionRatio = 8;
constexpr int64_t kScreenedElements = 32;

template <typename T>
auto KeyOf(T value, bool descending) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kTop = Key{1} << (8 * sizeof(Key) - 1);
  Key key = 0;
  if constexpr (std::is_floating_point_v<T>) {
    const Key bits = std::bit_cast<Key>(value + T{0});  // The sum turns -0 into 0.
    key = value != value ? ~Key{0} : bits ^ ((bits & kTop) != 0 ? ~Key{0} : kTop);
  } else {
    key = static_cast<Key>(value) - static_cast<Key>(std::numeric_limits<T>::lowest());
  }
  return descending ? ~key : key;
}

// An item is twice as wide as `Half`, with its key in the upper half.
template <typename T, typename Half>
class RowSorter {
 public:
  using Item = std::conditional_t<sizeof(Half) == 8, unsigned __int128, uint64_t>;
  static constexpr int kShift = 8 * sizeof(Half);

  RowSorter(const T* row, int64_t length, bool descending, void* scratch)
      : row_(row), length_(length), descending_(descending), items_(static_cast<Item*>(scratch)) {}

  void First(int64_t count, int64_t* positions) {
    if (count <= kMaxInsertedCount) {
      Insert(count);
    } else if (count * kMinSelectionRatio <= length_) {
      Select(count);
    } else {
      for (int64_t k = 0; k < length_; ++k) items_[k] = ItemAt(k);
      length_ < kMinRadixLength ? std::sort(items_, items_ + length_) : SortByDigits();
    }
    for (int64_t k = 0; k < count; ++k) positions[k] = PositionOf(items_[k]);
  }

 private:
  Item ItemAt(int64_t k) const { return Item{KeyOf(row_[k], descending_)} << kShift | Item(k); }
  static int64_t PositionOf(Item item) { return static_cast<int64_t>(static_cast<Half>(item)); }

  // Returns whether any of kScreenedElements elements may come before `bar`.
  bool MayBeat(const T* elements, T bar) const {
    using Lanes = Simd<T>;
    auto none = Lanes::Load(elements) <= bar;
    none |= ~none;
    for (int k = 0; k < kScreenedElements; k += Lanes::kLanes)
      none &= descending_ ? Lanes::Load(elements + k) <= bar : Lanes::Load(elements + k) >= bar;
    return AnyLane(~none);
  }

  // Calls `take` with each item from `first` on that is less than `bar`, which `take` may lower.
  template <typename Take>
  void ForEachBelow(int64_t first, const Item& bar, const Take& take) const {
    for (int64_t start = first; start < length_; start += kScreenedElements) {
      const int64_t stop = std::min(start + kScreenedElements, length_);
      if (stop - start == kScreenedElements && !MayBeat(row_ + start, row_[PositionOf(bar)]))
        continue;
      for (int64_t k = start; k < stop; ++k) {
        if (const Item item = ItemAt(k); item < bar) take(item);
      }
    }
  }

  void Insert(int64_t count) {
    const auto insert = [&](int64_t place, Item item) {
      for (; place > 0 && item < items_[place - 1]; --place) items_[place] = items_[place - 1];
      items_[place] = item;
    };
    for (int64_t k = 0; k < count; ++k) insert(k, ItemAt(k));
    ForEachBelow(count, items_[count - 1], [&](Item item) { insert(count - 1, item); });
  }

  // Collects candidates, and keeps the better half whenever there are twice as many as are wanted.
  // That takes linear time, even if the row comes in the worst order.
  void Select(int64_t count) {
    int64_t held = 0;
    for (; held < count; ++held) items_[held] = ItemAt(held);
    Item bar = *std::max_element(items_, items_ + count);
    const auto prune = [&] {
      std::nth_element(items_, items_ + count - 1, items_ + std::exchange(held, count));
      bar = items_[count - 1];
    };
    ForEachBelow(count, bar, [&](Item item) {
      items_[held++] = item;
      if (held == 2 * count) prune();
    });
    prune();
    std::sort(items_, items_ + count);
  }

  // A radix sort from the lowest byte of the keys up. It skips the bytes in which all keys agree.
  void SortByDigits() {
    Item differing = 0;
    for (int64_t k = 0; k < length_; ++k) differing |= items_[k] ^ items_[0];
    Item* other = items_ + length_;
    for (int shift = kShift; shift < 2 * kShift; shift += 8) {
      const auto digit = [shift](Item item) { return static_cast<uint8_t>(item >> shift); };
      if (digit(differing) == 0) continue;
      std::array<int64_t, 256> starts = {};
      for (int64_t k = 0; k < length_; ++k) ++starts[digit(items_[k])];
      for (int64_t total = 0; int64_t& start : starts) total += std::exchange(start, total);
      for (int64_t k = 0; k < length_; ++k) other[starts[digit(items_[k])]++] = items_[k];
      std::swap(items_, other);
    }
  }

  const T* row_;
  int64_t length_;
  bool descending_;
  Item* items_;
};

}  // namespace

void SortRows(const RoutineCall& call) {
  const int64_t length = call.arguments[1];
  const int64_t count = call.arguments[2];
  const bool descending = call.arguments[3] != 0;
  WithElementType(call.arguments[0], [&]<typename T>(T) {
    for (int64_t row = call.begin; row < call.end && count > 0; ++row) {
      const T* elements = call.buffer<const T>(0) + row * length;
      int64_t* positions = call.buffer<int64_t>(1) + row * count;
      if constexpr (sizeof(T) < 8) {
        if (length <= std::numeric_limits<uint32_t>::max()) {
          RowSorter<T, uint32_t>(elements, length, descending, call.scratch)
              .First(count, positions);
          continue;
        }
      }
      RowSorter<T, uint64_t>(elements, length, descending, call.scratch).First(count, positions);
    }
  });
}

}  // namespace kiln::runtime
