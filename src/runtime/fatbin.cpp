#include "runtime/fatbin.hpp"

#include <fatbinary_section.h>
#include <fmt/format.h>
#include <lz4.h>
#include <zstd.h>

#include <cstring>
#include <regex>

#include "ptx/target.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// The toolkit has no header for these two, so the tests compile with each kind of compression.
struct FatbinHeader {
  static constexpr std::uint32_t expected_magic = 0xBA55ED50;

  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t body_bytes;
};

struct EntryHeader {
  static constexpr std::uint16_t ptx = 1;
  static constexpr std::uint64_t lz4 = 0x2000;
  static constexpr std::uint64_t zstd = 0x8000;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes;
  std::array<std::uint32_t, 5> unused;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t plain_bytes;
};

constexpr std::uint64_t largest_ptx = 1 << 30;

void require_sound(bool is_sound) {
  if (!is_sound) throw CannotRun("a fat binary is damaged, or of a format that is too new");
}

template <class Header>
Header header_of(std::string_view bytes) {
  Header header;
  require_sound(bytes.size() >= sizeof header);
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  require_sound(header.header_bytes >= sizeof header && header.header_bytes <= bytes.size());
  return header;
}

std::string text_of(const EntryHeader& entry, std::string_view payload) {
  std::string text;
  if ((entry.flags & (EntryHeader::lz4 | EntryHeader::zstd)) == 0) {
    text = payload;
  } else {
    require_sound(entry.compressed_bytes <= payload.size() && entry.plain_bytes <= largest_ptx);
    text.resize(entry.plain_bytes);
    payload = payload.substr(0, entry.compressed_bytes);
    const std::size_t made =
        (entry.flags & EntryHeader::zstd) != 0
            ? ZSTD_decompress(text.data(), text.size(), payload.data(), payload.size())
            : LZ4_decompress_safe(payload.data(), text.data(), static_cast<int>(payload.size()),
                                  static_cast<int>(text.size()));
    require_sound(made == text.size());
  }
  text.resize(std::min(text.find('\0'), text.size()));
  return text;
}

bool runs_on(const ptx::Target& target, int arch) {
  if (target.suffix == "a") return target.arch == arch;
  return target.arch <= arch && (target.suffix.empty() || target.arch / 10 == arch / 10);
}

std::optional<std::string> ptx_in_wrapper(const __fatBinC_Wrapper_t& wrapper, int arch) {
  std::optional<std::string> whole = ptx_in_image(wrapper.data, arch);
  if (whole || wrapper.version != FATBINC_LINK_VERSION) return whole;
  std::vector<std::string> modules;
  for (auto* part = static_cast<void* const*>(wrapper.filename_or_fatbins); *part != nullptr;
       ++part) {
    if (std::optional<std::string> text = ptx_in_image(*part, arch))
      modules.push_back(*std::move(text));
  }
  if (modules.empty()) return std::nullopt;
  return link_ptx(modules);
}

}  // namespace

std::optional<std::string> ptx_in_fatbin(std::string_view fatbin, int arch) {
  const auto header = header_of<FatbinHeader>(fatbin);
  std::string_view rest = fatbin.substr(header.header_bytes, header.body_bytes);
  std::optional<std::string> best;
  std::pair best_rank(0, false);
  while (!rest.empty()) {
    const auto entry = header_of<EntryHeader>(rest);
    const std::string_view payload = rest.substr(entry.header_bytes, entry.padded_bytes);
    rest.remove_prefix(entry.header_bytes + payload.size());
    if (entry.kind != EntryHeader::ptx) continue;
    std::string text = text_of(entry, payload);
    const std::optional<ptx::Target> target = ptx::target_of(text);
    require_sound(target.has_value());
    const std::pair rank(target->arch, !target->suffix.empty());
    if (!runs_on(*target, arch) || rank <= best_rank) continue;
    best_rank = rank;
    best = std::move(text);
  }
  return best;
}

std::optional<std::string> ptx_in_image(const void* image, int arch) {
  const auto* const bytes = static_cast<const char*>(image);
  const auto starts_with = [&](std::uint32_t magic) {
    return std::strncmp(bytes, reinterpret_cast<const char*>(&magic), sizeof magic) == 0;
  };
  if (starts_with(FATBINC_MAGIC))
    return ptx_in_wrapper(*static_cast<const __fatBinC_Wrapper_t*>(image), arch);
  if (starts_with(FatbinHeader::expected_magic)) {
    FatbinHeader header;
    std::memcpy(&header, bytes, sizeof header);
    return ptx_in_fatbin({bytes, header.header_bytes + header.body_bytes}, arch);
  }
  if (std::string_view(bytes).starts_with("\177ELF")) return std::nullopt;
  return bytes;
}

std::string link_ptx(const std::vector<std::string>& modules) {
  // Each module numbers its own source files, and names its own string literals.
  static const std::regex file_number(R"((\.file|\.loc|inlined_at)\s+(\d))");
  static const std::regex literal(R"(\$str|__unnamed_)");
  static const std::regex declaration(R"(^\s*\.(version|extern\s+\.(global|const))\b.*)");
  std::string linked = ".version 9.0\n";
  for (std::size_t i = 0; i < modules.size(); ++i) {
    for (std::string& line : split(modules[i], '\n')) {
      if (line.starts_with('.') && line.size() < 1000) {
        line = std::regex_replace(line, declaration, "");
        line = std::regex_replace(line, file_number, fmt::format("$1 {}0000$2", i + 1));
      }
      if (line.find("$str") != std::string::npos || line.find("__unnamed_") != std::string::npos)
        line = std::regex_replace(line, literal, fmt::format("$&_{}_", i));
      linked += line + '\n';
    }
  }
  return linked;
}

}  // namespace halfcheck
