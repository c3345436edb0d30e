#include "artifacts/bundle/relocate.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "base/error.h"
#include "protocol/bundle/bundle_header.h"

namespace kiln::artifacts {
namespace {

std::string_view Part(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    throw Internal("a kernel's object is cut short");
  return bytes.substr(offset, size);
}

template <typename Record>
std::vector<Record> Table(std::string_view object, uint64_t offset, uint64_t size) {
  const std::string_view bytes = Part(object, offset, size);
  std::vector<Record> records(size / sizeof(Record));
  bytes.copy(reinterpret_cast<char*>(records.data()), records.size() * sizeof(Record));
  return records;
}

// Returns the bits that a relocation sets in the word at `place`. The relocation types of the two
// architectures have different numbers, so one switch serves both.
uint32_t FieldOf(uint32_t type, uint64_t target, uint64_t place) {
  const auto within_page = [&](int scale) { return (target & 0xFFF) >> scale << 10; };
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
      return target - place;
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const uint64_t pages = (target >> 12) - (place >> 12);
      return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
      return within_page(0);
    case R_AARCH64_LDST16_ABS_LO12_NC:
      return within_page(1);
    case R_AARCH64_LDST32_ABS_LO12_NC:
      return within_page(2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
      return within_page(3);
    case R_AARCH64_LDST128_ABS_LO12_NC:
      return within_page(4);
    default:
      throw Internal("a kernel has a relocation of type ", type);
  }
}

class Relocator {
 public:
  Relocator(std::string_view object, std::string& image) : object_(object), image_(image) {
    const Elf64_Ehdr header = Table<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr))[0];
    if (!object.starts_with(ELFMAG) ||
        (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
      throw Internal("a kernel is not an x86-64 or AArch64 object");
    sections_ = Table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  }

  PlacedCode Run() {
    image_.resize(protocol::AlignUp(image_.size()));
    const uint64_t start = image_.size();
    for (size_t i = 0; i < sections_.size(); ++i) Place(i);
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || !starts_.contains(section.sh_info)) continue;
      for (const Elf64_Rela& relocation :
           Table<Elf64_Rela>(object_, section.sh_offset, section.sh_size)) {
        Apply(relocation, starts_[section.sh_info]);
      }
    }
    for (const Elf64_Sym& symbol : symbols_) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        return {AddressOf(symbol), image_.size() - start};
    }
    throw Internal("a kernel's object has no function");
  }

 private:
  void Place(size_t index) {
    const Elf64_Shdr& section = sections_[index];
    if (section.sh_type == SHT_SYMTAB) {
      symbols_ = Table<Elf64_Sym>(object_, section.sh_offset, section.sh_size);
      names_ = Part(object_, sections_.at(section.sh_link).sh_offset,
                    sections_.at(section.sh_link).sh_size);
    }
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0) return;
    if ((section.sh_flags & SHF_WRITE) != 0) throw Internal("a kernel has writable data");
    image_.resize(
        protocol::AlignUp(image_.size(), std::max(section.sh_addralign, protocol::kAlignment)));
    starts_[index] = image_.size();
    image_ += Part(object_, section.sh_offset, section.sh_size);
  }

  uint64_t AddressOf(const Elf64_Sym& symbol) const {
    if (const auto found = starts_.find(symbol.st_shndx); found != starts_.end())
      return found->second + symbol.st_value;
    const std::string_view name = names_.substr(symbol.st_name);
    throw Internal("a kernel needs the symbol ", name.substr(0, name.find('\0')));
  }

  void Apply(const Elf64_Rela& relocation, uint64_t section_start) {
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    const uint64_t target = AddressOf(symbols_.at(ELF64_R_SYM(relocation.r_info)));
    const uint64_t place = section_start + relocation.r_offset;
    const uint32_t word = Table<uint32_t>(image_, place, sizeof(uint32_t))[0] |
                          FieldOf(type, target + relocation.r_addend, place);
    std::memcpy(&image_[place], &word, sizeof(word));
  }

  std::string_view object_;
  std::string& image_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  std::map<size_t, uint64_t> starts_;  // Each placed section's offset in the image, by index.
};

}  // namespace

PlacedCode AppendObject(std::string_view object, std::string& image) {
  return Relocator(object, image).Run();
}

}  // namespace kiln::artifacts
