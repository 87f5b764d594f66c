// A backend that keeps another within a memory budget. It loads each weight where the budget places it, and counts the
// programs, states and neurons, so that all who size their work by free_bytes() share one account.
#pragma once

#include <atomic>
#include <chrono>

#include "engine/memory_budget.h"

namespace silt {

// Holds what can be given up when its memory is wanted.
class Evictable {
 public:
  virtual ~Evictable() = default;

  virtual size_t bytes() const = 0;
  virtual bool evict() = 0;  // the least useful; returns false if there is none
};

class BudgetedBackend final : public Backend {
 public:
  BudgetedBackend(std::unique_ptr<Backend> device, MemoryBudget budget)
      : device_(std::move(device)), budget_(std::move(budget)) {}

  const MemoryBudget& budget() const { return budget_; }
  Backend& device() { return *device_; }
  void set_cache(Evictable* cache) { cache_ = cache; }
  void set_tower(Evictable* tower) { tower_ = tower; }  // which goes after the cache

  // Evicts from the cache until this many bytes of states can be allocated. Returns false if they still cannot.
  bool make_room(size_t bytes);
  bool could_make_room(size_t bytes) const { return bytes <= state_room() + cached_bytes(); }  // at best

  // The same for programs, neurons and weights that the plan does not hold. Those weights are charged by their owner.
  bool make_other_room(size_t bytes);
  Charge charge(size_t bytes);

  // Replies must not fail, so this takes from their states whatever a large pocket adds to the program.
  std::unique_ptr<Program> compile_serving(const Graph& graph, Capacity capacity);

  // Fails if the budget has no room for the program.
  std::unique_ptr<Program> compile(const Graph& graph, Capacity capacity) override;

  // A state that the budget has no room for spills into host memory.
  std::unique_ptr<State> allocate(StateKind kind, const StateShape& shape) override;
  std::unique_ptr<State> allocate_on_host(StateKind kind, const StateShape& shape) override;

  BackendTraits traits() const override;
  BatchSizes batch_sizes() const override { return budget_.batch_sizes.value_or(device_->batch_sizes()); }
  size_t free_bytes() const override { return room() + cached_bytes(); }
  std::unique_ptr<Weight> load(const HostTensor& tensor, Use use) override;
  std::unique_ptr<Neurons> load_neurons(const HostTensor& gate, const HostTensor& up, const HostTensor& down) override;

  std::string name() const override { return device_->name(); }
  std::string description() const override { return device_->description(); }
  std::optional<Interleaving> interleaving(const Graph& graph) const override { return device_->interleaving(graph); }
  size_t peak_bytes() const override { return device_->peak_bytes(); }
  size_t state_bytes(StateKind kind, const StateShape& shape) const override {
    return device_->state_bytes(kind, shape);
  }
  void copy(const State& from, State& to) override { device_->copy(from, to); }
  size_t matrix_bytes(const Weight& matrix) const override { return device_->matrix_bytes(matrix); }
  size_t program_bytes(const Graph& graph, Capacity capacity) override {
    return device_->program_bytes(graph, capacity);
  }
  void cache_experts(const Graph& graph, size_t bytes) override { device_->cache_experts(graph, bytes); }
  ExpertLookups expert_lookups() override { return device_->expert_lookups(); }

 private:
  using Account = std::atomic<size_t>;  // neurons may be released on any thread

  size_t room() const;
  size_t state_room() const;
  size_t cached_bytes() const {
    return (cache_ != nullptr ? cache_->bytes() : 0) + (tower_ != nullptr ? tower_->bytes() : 0);
  }
  bool evict() { return (cache_ != nullptr && cache_->evict()) || (tower_ != nullptr && tower_->evict()); }
  std::unique_ptr<Program> compile_charged(const Graph& graph, Capacity capacity, size_t bytes);

  std::unique_ptr<Backend> device_;
  MemoryBudget budget_;
  Evictable* cache_ = nullptr;
  Evictable* tower_ = nullptr;
  Account states_ = 0;
  Account others_ = 0;  // programs, neurons and the vision tower

  // What the two accounts held and the device had free, when it was last asked.
  mutable size_t ceiling_ = 0;
  mutable std::optional<std::chrono::steady_clock::time_point> asked_;
};

}  // namespace silt
