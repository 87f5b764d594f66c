#include "formats/gguf.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "formats/appendix.h"

namespace silt {
namespace {

static_assert(std::endian::native == std::endian::little);

// Limits far above any real file, so that a damaged count is refused before it is believed.
constexpr size_t max_gguf_header_bytes = 256'000'000;
constexpr uint64_t max_entries = 1 << 18;     // of metadata keys, and of tensors
constexpr uint64_t max_list_items = 1 << 23;  // in all lists together
constexpr uint32_t max_gguf_dimensions = 4;
constexpr int64_t default_alignment = 32;
constexpr int64_t max_alignment = 1 << 24;

using Kind = GgufKind;

std::string unreadable_type_name(uint32_t number) {
  static const std::map<uint32_t, std::string_view> names{{9, "Q8_1"},   {15, "Q8_K"}, {24, "I8"},  {25, "I16"},
                                                          {26, "I32"},   {27, "I64"},  {28, "F64"}, {34, "TQ1_0"},
                                                          {35, "TQ2_0"}, {41, "Q1_0"}, {42, "Q2_0"}};
  const auto found = names.find(number);
  return found == names.end() ? text("number {}", number) : std::string(found->second);
}

class Parser {
 public:
  Parser(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need)
      : bytes_(bytes), need_(need) {
    file_.path = source;
    file_.metadata.source = source;
  }

  ModelFile parse() && {
    read_magic_and_version();
    const uint64_t tensors = read_count("tensors", max_entries);
    const uint64_t key_count = read_count("settings", max_entries);
    for (uint64_t index = 0; index < key_count; ++index) read_key_value();
    std::vector<std::pair<HostTensor*, uint64_t>> offsets;
    for (uint64_t index = 0; index < tensors; ++index) {
      HostTensor* tensor = read_tensor();
      offsets.emplace_back(tensor, read<uint64_t>());
    }
    place_tensors(offsets);
    return std::move(file_);
  }

 private:
  const std::string& source() const { return file_.metadata.source; }

  [[noreturn]] void damaged(const std::string& cause) const { fail("{} is damaged: {}", source(), cause); }

  std::string_view take(uint64_t count) {
    if (count > bytes_.size() - at_) {
      fail("{} is cut off or damaged: its header runs past the end of its {} bytes", source(), bytes_.size());
    }
    if (count > max_gguf_header_bytes - at_) damaged(text("its header is over {}", human_bytes(max_gguf_header_bytes)));
    if (need_) need_(at_ + count);
    return {reinterpret_cast<const char*>(bytes_.data()) + std::exchange(at_, at_ + count), count};
  }

  template <class Number>
  Number read() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  uint64_t read_count(std::string_view what, uint64_t limit) {
    const auto count = read<uint64_t>();
    if (count > limit) damaged(text("it claims {} {}, over the limit of {}", count, what, limit));
    return count;
  }

  std::string read_string() { return std::string(take(read<uint64_t>())); }

  double read_real(Kind kind) { return kind == Kind::f32 ? read<float>() : read<double>(); }

  int64_t read_integer(Kind kind, const std::string& key) {
    switch (kind) {
      case Kind::u8:
      case Kind::flag:
        return read<uint8_t>();
      case Kind::i8:
        return read<int8_t>();
      case Kind::u16:
        return read<uint16_t>();
      case Kind::i16:
        return read<int16_t>();
      case Kind::u32:
        return read<uint32_t>();
      case Kind::i32:
        return read<int32_t>();
      case Kind::u64:  // keeps its bits
      case Kind::i64:
        return read<int64_t>();
      default:
        damaged(text("the setting {} has the unknown value type {}", printable(key), static_cast<uint32_t>(kind)));
    }
  }

  template <class ReadItem>
  auto read_items(uint64_t count, ReadItem read_item) {
    std::vector<decltype(read_item())> items;
    items.reserve(std::min<uint64_t>(count, (bytes_.size() - at_) / sizeof(uint64_t)));
    while (items.size() < count) items.push_back(read_item());
    return items;
  }

  Metadata::Entry read_list(const std::string& key) {
    const auto kind = read<Kind>();
    const uint64_t count = read_count("items in " + printable(key), list_items_left_);
    list_items_left_ -= count;
    if (kind == Kind::string) return read_items(count, [&] { return read_string(); });
    if (kind == Kind::f32 || kind == Kind::f64) return read_items(count, [&] { return read_real(kind); });
    return read_items(count, [&] { return read_integer(kind, key); });
  }

  Metadata::Entry read_value(const std::string& key) {
    const auto kind = read<Kind>();
    if (kind == Kind::list) return read_list(key);
    if (kind == Kind::string) return read_string();
    if (kind == Kind::flag) return read<uint8_t>() != 0;
    if (kind == Kind::f32 || kind == Kind::f64) return read_real(kind);
    return read_integer(kind, key);
  }

  void read_magic_and_version() {
    const std::string_view start(reinterpret_cast<const char*>(bytes_.data()), std::min<size_t>(bytes_.size(), 24));
    if (start.empty()) fail("{} is empty", source());
    if (need_) need_(start.size());
    reject_lfs_pointer(bytes_, source());
    if (take(4) != "GGUF") fail("{} is not a GGUF file: it begins with \"{}\"", source(), printable(start));
    const auto version = read<uint32_t>();
    if (version != 2 && version != 3) {
      fail("{} has GGUF version {}; silt reads versions 2 and 3, little-endian", source(), version);
    }
  }

  void read_key_value() {
    const std::string_view stored_key = take(read<uint64_t>());
    const std::string key(stored_key);
    const size_t start = at_;
    if (!file_.metadata.entries.emplace(key, read_value(key)).second) {
      damaged(text("the setting {} occurs twice", printable(key)));
    }
    file_.raw_metadata.emplace_back(stored_key, std::string_view(stored_key.data() + key.size(), at_ - start));
  }

  HostTensor* read_tensor() {
    const std::string name = read_string();
    if (file_.has(name)) damaged(text("the tensor {} occurs twice", printable(name)));
    const auto dimensions = read<uint32_t>();
    if (dimensions > max_gguf_dimensions) damaged(text("the tensor {} has {} dimensions", printable(name), dimensions));
    std::vector<int64_t> shape = read_items(dimensions, [&] { return read<int64_t>(); });
    std::ranges::reverse(shape);
    const auto number = read<uint32_t>();
    for (const TypeInfo& known : all_types) {
      if (static_cast<uint32_t>(known.type) != number || !is_of_gguf(known.type)) continue;
      return &(file_.tensors[name] = {.name = name, .type = known.type, .shape = std::move(shape)});
    }
    return &(file_.unreadable[name] = {unreadable_type_name(number), number, {.name = name, .shape = shape}}).stored;
  }

  void place_tensors(std::vector<std::pair<HostTensor*, uint64_t>>& offsets) const {
    const uint64_t step = gguf_alignment(file_.metadata);
    const auto data = bytes_.subspan(std::min<uint64_t>((at_ + step - 1) / step * step, bytes_.size()));
    std::ranges::stable_sort(offsets, {}, [](const auto& entry) { return entry.second; });
    uint64_t end = 0;
    for (size_t index = 0; index < offsets.size(); ++index) {
      const auto [tensor, offset] = offsets[index];
      const uint64_t next = index + 1 < offsets.size() ? offsets[index + 1].second : data.size();
      const size_t size = file_.tensors.contains(tensor->name) ? checked_byte_count(*tensor, source()) : next - offset;
      if (offset % step != 0 || offset < end) {
        damaged(text("the tensor {} is misaligned or overlaps another, at offset {}", printable(tensor->name), offset));
      }
      if (offset > data.size() || size > data.size() - offset) {
        fail("{} is cut off: the tensor {} runs past the end of its {} bytes; download or copy it again", source(),
             printable(tensor->name), bytes_.size());
      }
      tensor->bytes = data.subspan(offset, size);
      end = offset + size;
    }
  }

  std::span<const std::byte> bytes_;
  const NeedBytes& need_;
  size_t at_ = 0;
  uint64_t list_items_left_ = max_list_items;
  ModelFile file_;
};

ModelFile map_part(const Path& path) {
  const auto mapping = std::make_shared<const MappedFile>(path);
  ModelFile file = parse_gguf(without_appendix(mapping->bytes()), path.string());
  file.mapping = mapping;
  for (auto& [name, tensor] : file.tensors) tensor.file = mapping;
  for (auto& [name, tensor] : file.unreadable) tensor.stored.file = mapping;
  return file;
}

void add_later_parts(ModelFile& file, const std::function<ModelFile(const Path&)>& open_part) {
  const Metadata& metadata = file.metadata;
  const int64_t count = metadata.integer("split.count");
  const std::vector<std::string> names = gguf_part_names(file.path.string());
  if (std::cmp_not_equal(names.size(), count)) {
    fail("{} is one of {} parts, so its name must end in -00001-of-{:05}.gguf", metadata.source, count, count);
  }
  if (metadata.integer("split.no") != 0) fail("{} is not the first part: use {}", metadata.source, names.front());
  for (size_t index = 1; index < names.size(); ++index) {
    ModelFile part = open_part(names[index]);
    if (std::cmp_not_equal(part.metadata.integer("split.no"), index) || part.metadata.integer("split.count") != count) {
      fail("{} is not part {} of {}, whatever its name says", names[index], index + 1, count);
    }
    file.adopt(std::move(part.tensors), std::move(part.unreadable));
  }
  const size_t found = file.tensors.size() + file.unreadable.size();
  const int64_t promised = metadata.integer("split.tensors.count");
  if (std::cmp_not_equal(found, promised)) {
    fail("the parts of {} hold {} tensors instead of {}: they do not belong together", metadata.source, found,
         promised);
  }
}

}  // namespace

size_t gguf_alignment(const Metadata& metadata) {
  const int64_t value = metadata.has("general.alignment") ? metadata.integer("general.alignment") : default_alignment;
  if (value <= 0 || value > max_alignment || !std::has_single_bit(static_cast<uint64_t>(value))) {
    fail("{} is damaged: general.alignment is {}, not a power of two up to {}", metadata.source, value, max_alignment);
  }
  return static_cast<size_t>(value);
}

ModelFile parse_gguf(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need) {
  return Parser(bytes, source, need).parse();
}

ModelFile open_gguf(const Path& path) { return open_gguf(path, map_part); }

ModelFile open_gguf(const Path& path, const std::function<ModelFile(const Path&)>& open_part) {
  ModelFile file = open_part(path);
  if (file.metadata.has("split.count") && file.metadata.integer("split.count") > 1) add_later_parts(file, open_part);
  return file;
}

std::vector<std::string> gguf_part_names(const std::string& name) {
  constexpr std::string_view pattern = "-#####-of-#####.gguf";
  if (name.size() < pattern.size()) return {name};
  const std::string stem = name.substr(0, name.size() - pattern.size());
  const std::string_view ending = std::string_view(name).substr(stem.size());
  const auto fits = [](char letter, char wanted) {
    return wanted == '#' ? letter >= '0' && letter <= '9' : letter == wanted;
  };
  if (!std::ranges::equal(ending, pattern, fits)) return {name};
  int count = 0;
  std::from_chars(ending.data() + pattern.rfind('-') + 1, ending.data() + ending.size(), count);
  if (count == 0) return {name};
  std::vector<std::string> names;
  for (int part = 1; part <= count; ++part) names.push_back(text("{}-{:05}-of-{:05}.gguf", stem, part, count));
  return names;
}

}  // namespace silt
