// Writes the serving program's logits as a NumPy file, for comparison with other engines.
#include <fstream>
#include <numeric>
#include <system_error>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/load.h"

namespace silt {
namespace {

constexpr int max_rows_at_once = 512;

// Format 1.0: the magic, the length of the rest, and a dictionary that is padded to a multiple of 64 bytes.
std::string npy_header(int rows, int columns) {
  constexpr char length = 118;
  const std::string fields = text("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  return text("\x93NUMPY\x01{0}{1}{0}{2:<{3}}\n", '\0', length, fields, length - 1);
}

}  // namespace

void logits_command(const ModelOptions& model, const LogitsOptions& options) {
  const ModelFile file = open_model(model);
  const std::unique_ptr<Engine> engine = load_engine(file, model);
  engine->check_tokens(options.tokens);
  const int count = static_cast<int>(options.tokens.size());
  std::optional<Tokenizer> tokenizer;  // which a model need not have otherwise
  std::optional<ImageProcessor> processor;
  ImageFeed images;
  if (!options.images.empty()) {
    processor.emplace(*engine, tokenizer.emplace(file), model.placement.image_tokens);
    std::vector<SharedImage> files;
    files.reserve(options.images.size());
    for (const std::string& path : options.images) files.push_back(processor->read_file(path));
    images = ImageFeed(processor->locate(options.tokens, files));
  }
  if (!options.step) engine->reserve_outputs(std::min(count, max_rows_at_once));

  std::ofstream out(options.out, std::ios::binary);
  const auto write = [&](const void* data, size_t size) {
    if (!out.write(static_cast<const char*>(data), static_cast<std::streamsize>(size)).flush()) {
      fail("cannot write {}: {}", options.out, std::generic_category().message(errno));
    }
  };
  const std::string header = npy_header(count, engine->model().vocabulary());
  write(header.data(), header.size());

  Sequence sequence = engine->new_sequence();
  while (sequence.length() < count) {
    const int rows = options.step ? 1 : std::min(count - sequence.length(), engine->capacity().outputs);
    const auto first = options.tokens.begin() + sequence.length();
    Batch batch{
        .spans = {sequence.extend(rows)}, .tokens = {first, first + rows}, .outputs = std::vector<int32_t>(rows)};
    batch.spans[0].pocket = engine->pocket().ranges();
    batch.spans[0].prompt_rows = count;
    images.fill(batch, engine->images());
    if (options.step && batch.embedded.empty()) batch.role = Role::decode;
    std::iota(batch.outputs.begin(), batch.outputs.end(), 0);
    engine->run(batch);
    const std::span<const float> logits = engine->logits();
    write(logits.data(), logits.size_bytes());
  }
  if (model.json) print_json_path(options.out);
}

}  // namespace silt
