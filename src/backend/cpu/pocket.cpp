// Taught neurons: first each row's activations, then what they add.
#include "backend/cpu/run.h"

namespace silt::cpu {
namespace {

constexpr int neurons_in_task = 16;  // their weights stay in the cache for all rows
constexpr int columns_in_task = 256;

int count_of(const NeuronRange& range) { return range.end - range.begin; }

const float* first_seen(const NeuronRange& range, std::vector<float> StoredNeurons::* part, int64_t width) {
  return (static_cast<const StoredNeurons*>(range.neurons)->*part).data() + range.begin * width;
}

}  // namespace

void run(const Run& run, const Pocket& op) {
  const Kernels& kernels = run.kernels;
  const int rows = run.rows(op.x);
  const int64_t width = run.width(op.x);
  int64_t most = 0;
  for (const Span& span : run.batch.spans) most = std::max<int64_t>(most, count_of(span.pocket[op.slot]));
  float* normed = op.norm ? run.workspace.rows.get(rows * width) : run.row(op.x, 0);
  float* activations = run.workspace.partials.get(rows * most);
  run.each_row(op.x, [&](int row, int /*thread*/) {
    if (op.norm) run.normalize(run.row(op.x, row), *op.norm, normed + row * width, width);
    std::copy_n(run.row(op.residual, row), width, run.row(op.out, row));
  });

  run.pool.run(divide_up(most, neurons_in_task), [&](int task, int /*thread*/) {
    const int first = task * neurons_in_task;
    for (int row = 0; row < rows; ++row) {
      const NeuronRange& seen = run.batch.spans[run.span_of(row)].pocket[op.slot];
      const int count = std::min(neurons_in_task, count_of(seen) - first);
      std::array<float, neurons_in_task> gates{};
      std::array<float, neurons_in_task> ups{};
      for (int i = 0; i < count; ++i) {
        const float* u = normed + row * width;
        gates[i] = kernels.dot(first_seen(seen, &StoredNeurons::gate, width) + (first + i) * width, u, width);
        if (std::abs(gates[i] * sigmoid(gates[i])) < Pocket::min_opening) continue;
        ups[i] = kernels.dot(first_seen(seen, &StoredNeurons::up, width) + (first + i) * width, u, width);
      }
      if (count > 0) kernels.glu(gates.data(), ups.data(), activations + row * most + first, count);
    }
  });

  run.pool.run(divide_up(width, columns_in_task), [&](int task, int /*thread*/) {
    const int column = task * columns_in_task;
    const int count = std::min<int>(columns_in_task, width - column);
    for (int first = 0; first < most; first += neurons_in_task) {
      for (int row = 0; row < rows; ++row) {
        const NeuronRange& seen = run.batch.spans[run.span_of(row)].pocket[op.slot];
        for (int neuron = first; neuron < std::min(first + neurons_in_task, count_of(seen)); ++neuron) {
          const float activation = activations[row * most + neuron];
          if (activation == 0) continue;
          const float* down = first_seen(seen, &StoredNeurons::down, width) + neuron * width;
          kernels.add_scaled(run.row(op.out, row) + column, activation, down + column, count);
        }
      }
    }
  });
}

}  // namespace silt::cpu
