#include "pocket/relatives.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "formats/json.h"
#include "pocket/names.h"
#include "pocket/pocket_file.h"
#include "pocket/rank_sketch.h"

namespace silt {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

struct Label {
  std::string shape;       // with whether it is an export
  std::string place;       // its path, in which a hub's revision is left out
  std::string repository;  // of the hub
  std::string name;        // as a GGUF gives it
  std::string family;      // what quantisation leaves as it is: the norms, and the number of parameters
  std::string types;
  std::string revision;  // of the repository

  bool operator==(const Label&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Label, shape, place, repository, name, family, types, revision)

// `rounded_alike` compares the weights themselves. Another revision may have other weights.
bool are_related(const Label& a, const Label& b, const std::function<bool()>& rounded_alike) {
  if (a.shape != b.shape) return false;
  if (a.place == b.place) return true;
  if (a.family.empty() || (a.name != b.name && !a.name.empty() && !b.name.empty())) return false;
  if (a.types == b.types) return false;
  const bool share_repository = !a.repository.empty() && a.repository == b.repository;
  if (share_repository && a.revision != b.revision) return true;
  return (share_repository || a.family == b.family) && rounded_alike();
}

// The folder models--org--name/snapshots/COMMIT that holds the model, or nothing.
Path snapshot_of(const Path& model) {
  for (Path at = fs::absolute(model).lexically_normal(); at.has_relative_path(); at = at.parent_path()) {
    const Path above = at.parent_path();
    if (above.filename() == "snapshots" && above.parent_path().filename().string().starts_with("models--")) {
      if (at.has_filename()) return at;
    }
  }
  return {};
}

// Paths and names need not be UTF-8, which JSON must be.
std::string digest(const std::string& bytes) { return bytes.empty() ? "" : text("{:016x}", hash(bytes)); }

Label label_of(const Model& model) {
  const ModelFile& file = model.file();
  const WeightTotals& totals = model.totals();
  Label label{text("{} layers of {}{}", model.layers().size(), model.width(), file.appendix ? ", exported" : "")};
  if (const Path snapshot = snapshot_of(file.path); snapshot.empty()) {
    label.place = digest(fs::weakly_canonical(fs::absolute(file.path)));
  } else {
    label.repository = digest(snapshot.parent_path().parent_path().filename());
    label.revision = digest(snapshot.filename());
    label.place = digest(label.repository + fs::absolute(file.path).lexically_relative(snapshot).string());
  }
  if (const auto name = file.metadata.entries.find("general.name"); name != file.metadata.entries.end()) {
    if (const auto* given = std::get_if<std::string>(&name->second)) label.name = digest(*given);
  }
  if (!file.appendix) label.family = text("{:016x} {}", totals.hash_of_norms, totals.parameters);
  for (const auto& [type, bytes] : totals.stored_bytes_by_type) label.types += text("{} {};", info(type).name, bytes);
  return label;
}

Path label_path(Path pocket) { return pocket.replace_extension(".label"); }

// Named pockets share it.
Path sketch_path(const Path& pocket) { return pocket_folder() / pocket.filename().replace_extension(".ranks"); }

// Empty if there is none, which agrees with any.
std::string read_sketch(const Path& pocket) {
  return fs::exists(sketch_path(pocket)) ? read_file(sketch_path(pocket), 200'000'000) : "";
}

std::optional<Label> read_label(const Path& pocket) {
  try {
    return parse_json_object(read_file(label_path(pocket), 100'000), "a label").get<Label>();
  } catch (const std::exception&) {  // the next use of its model writes it again
    return std::nullopt;
  }
}

void try_to_write(const Path& path, const std::string& content) {
  try {
    replace_file(path, content);
  } catch (const std::runtime_error&) {
    return;
  }
}

void write_label(const Path& pocket, const Model& model) {
  if (!fs::exists(sketch_path(pocket))) try_to_write(sketch_path(pocket), rank_sketch(model));
  const Label label = label_of(model);
  if (read_label(pocket) != label) try_to_write(label_path(pocket), Json(label).dump());
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code missing;
  std::vector<Path> paths{fs::directory_iterator(folder, missing), fs::directory_iterator()};
  std::ranges::sort(paths);
  return paths;
}

std::vector<Path> pockets_in(const Path& folder) {
  std::vector<Path> paths = entries_of(folder);
  std::erase_if(paths, [](const Path& path) { return path.extension() != ".safetensors"; });
  return paths;
}

// The other revisions in the hub's cache, or the models in the same folder.
std::vector<Path> neighbours_of(const Path& model) {
  const Path whole = fs::weakly_canonical(fs::absolute(model));
  const Path snapshot = snapshot_of(model);
  std::vector<Path> paths = entries_of(snapshot.empty() ? whole.parent_path() : snapshot.parent_path());
  for (size_t at = 0; !snapshot.empty() && at < paths.size(); ++at) {
    if (!fs::is_symlink(paths[at])) std::ranges::copy(entries_of(paths[at]), std::back_inserter(paths));
  }
  std::erase_if(paths, [](const Path& path) {
    std::error_code unreadable;
    return path.extension() != ".gguf" && !fs::exists(path / "config.json", unreadable);
  });
  return paths;
}

// A pocket of version 1 has no label until its model is opened. Each set of neighbours is tried once.
void label_old_pockets(const Model& model) {
  std::vector<Path> unlabelled = pockets_in(pocket_folder());
  std::erase_if(unlabelled, [](const Path& pocket) { return fs::exists(label_path(pocket)); });
  if (unlabelled.empty()) return;
  const std::vector<Path> neighbours = neighbours_of(model.file().path);
  std::string tried;
  for (const Path& path : unlabelled) tried += path.string() + "\n";
  for (const Path& path : neighbours) tried += path.string() + "\n";
  const Path mark = cache_folder() / "searches" / digest(tried);
  if (fs::exists(mark)) return;
  for (const Path& path : neighbours) {
    try {
      const ModelFile file = open_model_file(path);
      const Model neighbour(file, nullptr);
      const Path pocket = pocket_named(neighbour.sampled_fingerprint());
      if (std::ranges::count(unlabelled, pocket) > 0) write_label(pocket, neighbour);
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  try_to_write(mark, "");
}

std::string mark_of(const Label& label) { return label.shape + label.family + label.types; }

bool is_in_data_folder(const Path& path, const Model& model) {
  return path.filename() == text("{:016x}.safetensors", model.fingerprint()) &&
         (name_of_pocket(path) ||
          fs::weakly_canonical(path) == fs::weakly_canonical(pocket_named(model.fingerprint())));
}

std::vector<Path> related_to(const Path& path, const Label& label, const std::function<std::string()>& sketch) {
  std::vector<Path> paths = pockets_in(name_of_pocket(path) ? path.parent_path() : pocket_folder());
  std::erase_if(paths, [&](const Path& pocket) {
    const std::optional<Label> other = read_label(pocket);
    const auto rounded_alike = [&] { return sketches_agree(sketch(), read_sketch(pocket)); };
    return pocket.filename() == path.filename() || !other || !are_related(label, *other, rounded_alike);
  });
  return paths;
}

// A link is a file of two paths with a zero byte between them. They are relative to the folder of pockets if they lie
// in it, so that it can move.
Path link_folder() { return pocket_folder() / "links"; }

std::vector<std::array<Path, 2>> read_links() {
  std::vector<std::array<Path, 2>> links;
  if (!has_data_folder()) return links;
  for (const Path& path : entries_of(link_folder())) {
    if (path.has_extension()) continue;  // unfinished
    const std::string both = read_file(path, 100'000);
    const size_t middle = both.find('\0');
    links.push_back({pocket_folder() / both.substr(0, middle), pocket_folder() / both.substr(middle + 1)});
  }
  return links;
}

}  // namespace

bool has_data_folder() { return environment("SILT_HOME") || environment("XDG_DATA_HOME") || environment("HOME"); }

std::string weights_mark(const Model& model) { return mark_of(label_of(model)); }

bool may_be_for(const Path& pocket, const std::string& mark) {
  const std::optional<Label> label = read_label(pocket);
  return !label || mark_of(*label) == mark;
}

void label_pocket(const Path& path, const Model& model) {
  if (is_in_data_folder(path, model)) write_label(path, model);
}

std::vector<Path> relatives_of(const Path& path, const Model& model) {
  if (!is_in_data_folder(path, model)) return {};
  if (!name_of_pocket(path)) label_old_pockets(model);
  return related_to(path, label_of(model), [&] { return rank_sketch(model); });
}

bool may_have_facts(const Model& model) {
  if (model.file().appendix) return true;
  if (!has_data_folder()) return false;
  const std::string shape = label_of(model).shape;
  return std::ranges::any_of(pockets_in(pocket_folder()), [&](const Path& pocket) {
    const std::optional<Label> label = read_label(pocket);
    return !label || label->shape == shape;
  });
}

std::vector<Path> files_added_to_cache(const Path& model) {
  const Path snapshot = snapshot_of(model);
  std::vector<Path> paths;
  if (snapshot.empty()) return paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot.parent_path().parent_path())) {
    const bool is_blob = entry.path().parent_path().filename() == "blobs";
    if (entry.is_regular_file() && !entry.is_symlink() && !is_blob) paths.push_back(entry);
  }
  return paths;
}

void link_pockets(const Path& first, const Path& second) {
  const auto stored = [](const Path& path) {
    std::error_code missing;
    const Path whole = fs::absolute(path);
    return (fs::equivalent(whole.parent_path(), pocket_folder(), missing) ? whole.filename() : whole).string();
  };
  const std::string both = stored(first) + '\0' + stored(second);
  replace_file(link_folder() / digest(both), both);
}

void move_links(const Path& old, const Path& path) {
  for (const auto& [first, second] : read_links()) {
    if (first == old || second == old) link_pockets(first == old ? second : first, path);
  }
}

std::vector<Path> pockets_with_copies(const Path& path, const Model& model) {
  const std::vector<std::array<Path, 2>> links = read_links();
  std::vector<Path> reached;
  std::set<Path> seen;
  const auto reach = [&](const Path& pocket) {
    if (name_of_pocket(pocket) != name_of_pocket(path)) return;
    if (seen.insert(fs::weakly_canonical(fs::absolute(pocket))).second) reached.push_back(pocket);
  };
  reach(path);
  std::ranges::for_each(relatives_of(path, model), reach);
  for (size_t at = 0; at < reached.size(); ++at) {  // NOLINT(modernize-loop-convert): it grows
    const Path pocket = fs::weakly_canonical(fs::absolute(reached[at]));
    if (const std::optional<Label> label = read_label(reached[at])) {
      std::ranges::for_each(related_to(reached[at], *label, [&] { return read_sketch(reached[at]); }), reach);
    }
    for (const auto& [first, second] : links) {
      if (fs::weakly_canonical(fs::absolute(first)) == pocket) reach(second);
      if (fs::weakly_canonical(fs::absolute(second)) == pocket) reach(first);
    }
  }
  reached.erase(reached.begin());
  std::erase_if(reached, [](const Path& pocket) { return !fs::exists(pocket); });
  return reached;
}

bool is_in_hub_cache(const Path& model) {
  const Path folder = fs::weakly_canonical(fs::absolute(model)).parent_path();
  const bool is_blob = folder.filename() == "blobs" && folder.parent_path().filename().string().starts_with("models--");
  return is_blob || !snapshot_of(model).empty();
}

}  // namespace silt
