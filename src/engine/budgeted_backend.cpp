#include "engine/budgeted_backend.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

// Other processes may take the device's memory at any time, but asking what is free is too slow for every step.
constexpr auto free_memory_lifetime = std::chrono::milliseconds(250);

constexpr size_t host_memory_to_leave = 1'000'000'000;

Charge charge_to(std::atomic<size_t>& account, size_t bytes) {
  account += bytes;
  return {nullptr, [&account, bytes](void* /*nothing*/) { account -= bytes; }};
}

size_t left_of(size_t limit, size_t used) { return limit - std::min(limit, used); }

}  // namespace

size_t BudgetedBackend::room() const {
  const size_t used = states_ + others_;
  if (const auto now = std::chrono::steady_clock::now(); !asked_ || now - *asked_ > free_memory_lifetime) {
    ceiling_ = used + device_->free_bytes();
    asked_ = now;
  }
  return left_of(std::min(ceiling_, budget_.buffers + budget_.lessons + budget_.states), used);
}

size_t BudgetedBackend::state_room() const { return std::min(room(), left_of(budget_.states, states_)); }

bool BudgetedBackend::make_room(size_t bytes) {
  while (bytes > 0 && bytes > state_room()) {
    if (!evict()) return false;
  }
  return true;
}

bool BudgetedBackend::make_other_room(size_t bytes) {
  while (bytes > room()) {
    if (!evict()) return false;
  }
  return true;
}

Charge BudgetedBackend::charge(size_t bytes) { return charge_to(others_, bytes); }

// A row that the CPU multiplies costs what it does there, and one of offloaded experts brings its own misses.
BackendTraits BudgetedBackend::traits() const {
  BackendTraits traits = device_->traits();
  if (budget_.offloads(Offload::cpu)) traits.row_cost = {};
  if (budget_.expert_cache > 0) traits.row_cost.fixed = 0.4F;
  return traits;
}

std::unique_ptr<Weight> BudgetedBackend::load(const HostTensor& tensor, Use use) {
  asked_.reset();
  const auto offload = budget_.offloaded.find(tensor.name);
  return offload == budget_.offloaded.end() ? device_->load(tensor, use)
                                            : device_->load_on_host(tensor, use, offload->second);
}

std::unique_ptr<Neurons> BudgetedBackend::load_neurons(const HostTensor& gate, const HostTensor& up,
                                                       const HostTensor& down) {
  const size_t bytes = gate.bytes.size() + up.bytes.size() + down.bytes.size();
  make_other_room(bytes);
  std::unique_ptr<Neurons> neurons = device_->load_neurons(gate, up, down);
  neurons->charge = charge_to(others_, bytes);
  return neurons;
}

std::unique_ptr<State> BudgetedBackend::allocate(StateKind kind, const StateShape& shape) {
  const size_t bytes = state_bytes(kind, shape);
  const bool can_spill = device_->traits().is_discrete;
  if (!make_room(bytes) && can_spill) return allocate_on_host(kind, shape);
  try {
    std::unique_ptr<State> state = device_->allocate(kind, shape);
    state->charge = charge_to(states_, bytes);
    return state;
  } catch (const Error&) {
    asked_.reset();
    if (!can_spill) throw;
  }
  return allocate_on_host(kind, shape);
}

std::unique_ptr<State> BudgetedBackend::allocate_on_host(StateKind kind, const StateShape& shape) {
  if (const size_t bytes = state_bytes(kind, shape); bytes + host_memory_to_leave > available_memory()) {
    fail("not enough memory: neither the device nor the host has {} for a state",
         human_bytes(static_cast<double>(bytes)));
  }
  return device_->allocate_on_host(kind, shape);
}

std::unique_ptr<Program> BudgetedBackend::compile(const Graph& graph, Capacity capacity) {
  const size_t bytes = program_bytes(graph, capacity);
  if (!make_other_room(bytes)) {
    fail("not enough memory: {} more is needed for activations, and {} is left of the model's {}{}",
         human_bytes(static_cast<double>(bytes)), human_bytes(static_cast<double>(room())),
         human_bytes(static_cast<double>(budget_.total)),
         budget_.lessons == 0 ? "; `silt teach` and `silt serve --slide` set memory aside for lessons" : "");
  }
  return compile_charged(graph, capacity, bytes);
}

std::unique_ptr<Program> BudgetedBackend::compile_serving(const Graph& graph, Capacity capacity) {
  capacity = serving_capacity(capacity.tokens, capacity.outputs);
  const size_t bytes = program_bytes(graph, capacity);
  make_other_room(bytes);
  return compile_charged(graph, capacity, bytes);
}

std::unique_ptr<Program> BudgetedBackend::compile_charged(const Graph& graph, Capacity capacity, size_t bytes) {
  std::unique_ptr<Program> program = device_->compile(graph, capacity);
  program->charge = charge_to(others_, bytes);
  return program;
}

}  // namespace silt
