#include "artifacts/store/journal.h"

#include <cstring>
#include <span>

#include "base/checksum.h"
#include "base/message.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

constexpr const char* kJournalFile = "records/journal";
constexpr std::string_view kFrameMagic = "\x89KJRNL\r\n";
constexpr uint64_t kShortestLongJournal = uint64_t{1} << 20;
constexpr uint64_t kBytesAroundAFile = uint64_t{16} << 10;

// The header has a checksum of its own, so that a damaged size is not taken for a torn frame.
struct FrameHeader {
  uint64_t ChecksumOfFields() const {
    return ChecksumOf({reinterpret_cast<const char*>(this), offsetof(FrameHeader, checksum)});
  }

  uint64_t magic = 0;
  uint64_t sequence = 0;  // 0 for the records with which a rewritten journal starts.
  uint32_t size = 0;
  uint32_t synced = 0;
  uint64_t payload_checksum = 0;
  uint64_t checksum = 0;
};

std::string Frame(uint64_t sequence, std::span<const Batch::value_type> changes, bool synced) {
  Draft<schema::RecordChanges> message;
  auto list = message->initChanges(changes.size());
  for (uint32_t i = 0; const auto& [name, value] : changes) {
    list[i].setName(AsData(name));
    list[i].setRemoved(!value);
    list[i++].setValue(AsData(value ? std::string_view(*value) : ""));
  }
  const std::string payload = message.Bytes();
  FrameHeader header{0, sequence, static_cast<uint32_t>(payload.size()), synced ? 1U : 0U,
                     ChecksumOf(payload)};
  std::memcpy(&header.magic, kFrameMagic.data(), sizeof(header.magic));
  header.checksum = header.ChecksumOfFields();
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + payload;
}

Batch ChangesIn(std::string_view payload) {
  Batch changes;
  for (const Parsed<schema::RecordChanges> message(payload);
       const auto change : message->getChanges()) {
    changes.emplace_back(AsView(change.getName()), AsView(change.getValue()));
    if (change.getRemoved()) changes.back().second.reset();
  }
  return changes;
}

}  // namespace

Journal::State Journal::Read(const Visit& visit) {
  const std::optional<std::string> file = disk_.Read(kJournalFile);
  if (!file) return {.missing = true};
  State state;
  bytes_ = file->size();
  rewritten_bytes_ = 0;
  for (std::string_view rest = *file; !rest.empty() && !state.torn;) {
    FrameHeader header;
    rest.copy(reinterpret_cast<char*>(&header), sizeof(header));
    const bool has_header = header.checksum == header.ChecksumOfFields();
    // After a power cut, a file can end in zeros that were never written.
    state.torn = rest.size() < sizeof(header) + (has_header ? header.size : 0) ||
                 rest.find_first_not_of('\0') == std::string_view::npos;
    if (state.torn) break;
    const std::string_view payload = rest.substr(sizeof(header), header.size);
    if (!has_header || ChecksumOf(payload) != header.payload_checksum) {
      state.damaged = true;
      rest.remove_prefix(has_header ? sizeof(header) + payload.size()
                                    : std::min(rest.size(), rest.find(kFrameMagic, 1)));
      continue;
    }
    if (visit) visit(header.sequence, ChangesIn(payload));
    state.sequence = header.sequence;
    if (header.synced != 0) state.synced = header.sequence;
    if (header.sequence == 0) rewritten_bytes_ += sizeof(header) + payload.size();
    rest.remove_prefix(sizeof(header) + payload.size());
  }
  return state;
}

void Journal::Create() {
  disk_.MakePrivateFolder(kJournalFolder);
  disk_.Write(kJournalFile, "");
}

void Journal::Append(uint64_t sequence, const Batch& changes, Durability durability) {
  const std::string frame = Frame(sequence, changes, durability == Durability::kSurvivesTheMachine);
  disk_.Append(kJournalFile, frame, durability);
  bytes_ += frame.size();
}

// Each record gets a frame of its own, so that damage costs only one. Only the last frame has the
// number, so a file that is cut short cannot pass for a whole one.
void Journal::Rewrite(uint64_t sequence, const Batch& records) {
  std::string file;
  for (const auto& record : records) file += Frame(0, {&record, 1}, false);
  file += Frame(sequence, {}, true);
  disk_.MakePrivateFolder(kJournalFolder);
  // The database has all the records, so on a full disk the old file can make way for the new.
  while (disk_.FreeBytes() < file.size() + kBytesAroundAFile) {
    if (disk_.ReleaseReserve()) continue;
    disk_.Remove(kJournalFile);
    break;
  }
  disk_.Replace(kJournalFile, file);
  bytes_ = rewritten_bytes_ = file.size();
}

bool Journal::should_shrink() const {
  return bytes_ > 2 * rewritten_bytes_ + kShortestLongJournal && disk_.Shortfall(bytes_) == 0;
}

}  // namespace kiln::artifacts
