#include "client/check/npy.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/scanner.h"
#include "compiler/reference/indexing.h"

namespace kiln::client {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Returns NumPy's code for a type, such as "f4", without the byte order.
std::string CodeOf(ElementType type) {
  if (type == ElementType::kBFloat16) return "V2";
  return Cat("fiub"[static_cast<int>(InfoOf(type).kind)], BytesOf(type));
}

struct Header {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// The header is a Python dictionary literal.
Header ParseHeader(std::string text) try {
  std::ranges::replace(text, '\'', '"');
  compiler::Scanner in(text);
  Header header;
  in.Expect("{");
  while (!in.Accept("}")) {
    const std::string key = in.Quoted();
    in.Expect(":");
    if (key == "descr") {
      header.descr = in.Quoted();
    } else if (key == "fortran_order") {
      header.fortran_order = in.Name() == "True";
    } else {
      for (in.Expect("("); !in.Accept(")"); in.Accept(",")) header.shape.push_back(in.Integer());
    }
    in.Accept(",");
  }
  return header;
} catch (const Error&) {
  throw InvalidInput("its header is not that of a plain array");
}

std::string FromFortranOrder(const Array& array) {
  const size_t width = BytesOf(array.type);
  const compiler::Index reversed(array.shape.rbegin(), array.shape.rend());
  std::string bytes;
  compiler::ForEachIndex(array.shape, [&](compiler::Index at) {
    std::ranges::reverse(at);
    bytes.append(array.bytes, compiler::BroadcastPosition(reversed, at) * width, width);
  });
  return bytes;
}

Array ParseNpy(std::string_view file) {
  Require(!file.starts_with("PK"), "this is a .npz archive; save each array with numpy.save");
  Require(file.starts_with(kMagic) && file.size() >= 12, "not a .npy file");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[kMagic.size() + 2], length_bytes);
  file.remove_prefix(kMagic.size() + 2 + length_bytes);
  Require(length <= file.size(), "the file is truncated");
  const Header header = ParseHeader(std::string(file.substr(0, length)));
  const auto* info = std::ranges::find_if(kElementTypes, [&](const ElementInfo& each) {
    return header.descr.size() == 3 && header.descr.ends_with(CodeOf(each.type));
  });
  Require(info != kElementTypes.end(), "NumPy's type ", header.descr, " is not supported");
  const compiler::TensorType type{info->type, compiler::ToExprs(header.shape)};
  type.Check();
  file.remove_prefix(length);
  Require(file.size() == type.bytes().value(), "a ", type, " takes ", type.bytes(),
          " bytes, and the file has ", file.size());
  Array array{info->type, header.shape, std::string(file)};
  for (auto element = array.bytes.begin(); header.descr[0] == '>' && element != array.bytes.end();
       element += info->bytes) {
    std::reverse(element, element + info->bytes);
  }
  if (header.fortran_order) array.bytes = FromFortranOrder(array);
  return array;
}

}  // namespace

Array ReadNpy(const std::filesystem::path& path) try {
  return MappedFile(path).Read(ParseNpy);
} catch (const Error& error) {
  throw error.In(path.string());
}

void WriteNpy(const std::filesystem::path& path, const runtime::TensorView& view) {
  std::string header = Cat("{'descr': '", BytesOf(view.type) == 1 ? "|" : "<", CodeOf(view.type),
                           "', 'fortran_order': False, 'shape': (", Join(view.shape),
                           view.shape.size() == 1 ? "," : "", "), }");
  const size_t before = kMagic.size() + 4;
  header.resize(protocol::AlignUp(before + header.size() + 1) - before - 1, ' ');
  header += '\n';
  AtomicFile file(path);
  file.Append(Cat(kMagic, '\1', '\0', static_cast<char>(header.size() % 256),
                  static_cast<char>(header.size() / 256), header));
  file.Append(BytesOf(view));
  file.Commit();
}

}  // namespace kiln::client
