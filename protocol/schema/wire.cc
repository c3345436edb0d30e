#include "protocol/schema/wire.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/message.h"

namespace kiln::protocol {
namespace {

template <typename Enum, size_t kCount>
std::string Named(Enum value, const std::array<const char*, kCount>& names) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "unknown";
}

}  // namespace

std::string PlainName(std::string_view name, std::string_view what) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, is_plain)) {
    throw InvalidInput("'", name.substr(0, 2 * kMaxNameBytes), "' cannot name ", what,
                       ": use 1 to ", kMaxNameBytes,
                       " letters, digits, dots, dashes and underscores");
  }
  return std::string(name);
}

std::string TagName(std::string_view name) {
  const size_t colon = name.rfind(':');
  const auto is_control = [](unsigned char c) { return std::iscntrl(c) != 0; };
  Require(colon != std::string_view::npos && colon > 0 && name.find(':') == colon &&
              name.size() <= kMaxTagBytes && std::ranges::none_of(name, is_control),
          "'", name.substr(0, kMaxTagBytes), "' is not of the form NAME:TAG, in at most ",
          kMaxTagBytes, " bytes");
  Require(name.substr(0, colon) != "sha256",
          "'sha256' cannot be a name, because it starts digests");
  PlainName(name.substr(colon + 1), "a tag");
  return std::string(name);
}

bool IsPlainRelativePath(std::string_view path) {
  const std::filesystem::path parts(path);
  return parts.is_relative() && parts.has_filename() && path.find('\0') == std::string_view::npos &&
         std::ranges::none_of(parts, [](const auto& part) { return part == ".." || part == "."; });
}

std::string NameOf(schema::JobKind kind) {
  return Named(kind, std::array{"plan", "compile", "link", "trial", "candidate", "measure"});
}

std::string NameOf(schema::Priority priority) {
  return Named(priority, std::array{"low", "normal", "high"});
}

std::string NameOf(schema::Role role) {
  return Named(role, std::array{"reader", "submitter", "worker", "admin"});
}

std::string NameOf(schema::BuildStatus::State state) {
  return Named(state, std::array{"uploading", "running", "finished", "cancelled"});
}

double ProgressOf(schema::BuildStatus::Reader status, size_t finished) {
  // The kernel counts cover the models in progress, which together count as one model.
  const auto done = static_cast<double>(status.getKernelsDone());
  const double part = done / (done + static_cast<double>(status.getKernelsLeft()) + 1);
  return std::min(1.0, (static_cast<double>(finished) + part) / status.getSettings().getSize());
}

std::string Notification() {
  Draft<schema::FromCoordinator> message;
  message->setNotification();
  return message.Bytes();
}

}  // namespace kiln::protocol
