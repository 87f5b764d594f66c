// The ops that read a matrix.
#include <algorithm>

#include "backend/reference/run.h"
#include "tensor/quant/blocks.h"

namespace silt::reference {

Vector matrix_row(const Weight* weight, int row) {
  std::vector<float> values(static_cast<size_t>(weight->columns));
  dequantize(weight->type, tensor_of(weight).row(row), values);
  return {values.begin(), values.end()};
}

void run(const Run& run, const Embed& op) {
  for (int row = 0; row < run.rows(op.out); ++row) {
    std::ranges::copy(matrix_row(op.table, run.batch.tokens[row]), run.row(op.out, row).begin());
  }
  for (const GivenRows& given : run.batch.embedded) {
    std::ranges::copy(given.values, run.row(op.out, given.first_row).data());
  }
}

void run(const Run& run, const Linear& op) {
  constexpr int group = 16;  // features that share one reading of the input
  const int rows = run.rows(op.x);
  if (rows == 0) return;
  for (const Linear::Segment& segment : op.segments) {
    run.pool.run((segment.weight->rows + group - 1) / group, [&](int task, int /*thread*/) {
      const int first = task * group;
      std::vector<Vector> weights(std::min(group, segment.weight->rows - first));
      for (int at = 0; at < std::ssize(weights); ++at) weights[at] = matrix_row(segment.weight, first + at);
      for (int row = 0; row < rows; ++row) {
        const Row x = run.row(op.x, row);
        const Row out = run.row(segment.out, row);
        for (int feature = first; const Vector& own : weights) {
          out[feature] = dot(own, x) + (segment.bias != nullptr ? values_of(segment.bias)[feature] : 0);
          ++feature;
        }
      }
    });
  }
}

void run(const Run& run, const LinearBackward& op) {
  const int rows = run.rows(op.d_x);
  std::ranges::fill(run.all(op.d_x), 0);
  for (const auto& [weight, d_out] : op.segments) {
    for (int feature = 0; feature < weight->rows; ++feature) {
      const Vector weights = matrix_row(weight, feature);
      for (int row = 0; row < rows; ++row) add_scaled(run.row(op.d_x, row), run.row(d_out, row)[feature], weights);
    }
  }
}

void run(const Run& run, const Pocket& op) {
  const auto width = static_cast<ptrdiff_t>(run.graph.width(op.x));
  std::ranges::copy(run.all(op.residual), run.all(op.out).begin());
  run.each_span([&](const Span& span, int first) {
    const NeuronRange seen = span.pocket[op.slot];
    const auto* neurons = static_cast<const StoredNeurons*>(seen.neurons);
    for (int row = first; row < first + span.rows; ++row) {
      const Row x = run.row(op.x, row);
      const Vector u = op.norm ? normalize(x, *op.norm) : Vector(x.begin(), x.end());
      for (int neuron = seen.begin; neuron < seen.end; ++neuron) {
        const auto of = [&](const std::vector<float>& matrix) {
          return Vector(matrix.begin() + neuron * width, matrix.begin() + (neuron + 1) * width);
        };
        add_scaled(run.row(op.out, row), silu(dot(of(neurons->gate), u)) * dot(of(neurons->up), u), of(neurons->down));
      }
    }
  });
}

}  // namespace silt::reference
