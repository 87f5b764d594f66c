// The routers' rows, measured once. A new fact has the routers of its rivals fitted again, and on a CPU their rows
// would take longer than its own lesson. So those of the pocket that was changed last are kept in the cache folder.
#pragma once

#include "learn/train/router_rows.h"
#include "pocket/pocket.h"

namespace silt {

class RowCache {
 public:
  explicit RowCache(ModelRunner& runner);

  std::vector<RouterRows> rows_of(std::span<const Group* const> groups, WantedRows wanted);

  // Writes what was measured for the pocket's groups, unless the device measures about as fast as it would read them.
  void store(const PocketContents& pocket);

 private:
  struct Entry {
    RouterRows rows;
    bool is_stored;
  };

  std::optional<RouterRows> find(const Group& group, WantedRows wanted);
  void keep(const Group& group, Entry entry);
  uint64_t key_of(const Group& group) const;

  ModelRunner& runner_;
  uint64_t key_;
  size_t room_;                        // bytes of memory
  std::map<std::string, Entry> kept_;  // by group
};

// The rows tell of what was taught, so none may outlast its group. Leaves only those of this pocket's groups.
void prune_cached_rows(const PocketContents& pocket);

}  // namespace silt
