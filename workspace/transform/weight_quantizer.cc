#include "doppio/workspace/transform/weight_quantizer.h"

#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/internal/text.h"
#include "doppio/core/sys/thread_pool.h"

namespace doppio::transform {
namespace {

int64_t RowLength(const WeightQuantizer::Reader& reader) {
  return reader.matrix[reader.transposed ? 0 : 1];
}

bool MatchesPattern(const std::string& name, const std::string& pattern) {
  return name == pattern ||
         fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace

void WeightQuantizer::Check(const QuantizeOptions& options) {
  DOPPIO_ENFORCE(options.bits == 8 || options.bits == 4,
                 "bits must be 8 or 4, got {}", options.bits);
  DOPPIO_ENFORCE(
      options.block_size >= 16 && options.block_size <= 256 &&
          std::has_single_bit(static_cast<uint64_t>(options.block_size)),
      "the block size must be 16, 32, 64, 128 or 256, got {}",
      options.block_size);
  DOPPIO_ENFORCE(options.net.threads >= 0 && options.net.threads <= 4096,
                 "threads must be from 0 to 4096, got {}", options.net.threads);
}

WeightQuantizer::WeightQuantizer(const QuantizeOptions& options,
                                 std::set<std::string> names)
    : options_(options), names_(std::move(names)) {}

std::string WeightQuantizer::NewName(std::string stem) {
  while (!names_.insert(stem).second) stem += '_';
  return stem;
}

// MatMulNBits takes whole blocks, and GatherBlockQuantized gives all of a row.
BlockFormat WeightQuantizer::FormatFor(const Reader& reader) const {
  return {options_.bits, options_.block_size, !reader.is_table};
}

// Short rows gain little, since their blocks are mostly padding and scale.
bool WeightQuantizer::Shrinks(const Weight& weight) const {
  const int64_t size = SizeOf(weight.type.dtype);
  return std::ranges::all_of(weight.readers, [&](const Reader& reader) {
    const BlockFormat format = FormatFor(reader);
    const int64_t length = RowLength(reader),
                  bytes =
                      format.RowBytes(length) + format.Blocks(length) * size;
    return 4 * bytes < 3 * length * size &&
           (format.pads_rows || length * format.bits % 8 == 0);
  });
}

std::vector<WeightQuantizer::Weight*> WeightQuantizer::Choose() {
  std::vector<std::string> names;
  for (const Weight& weight : weights_) names.push_back(weight.name);
  for (const std::string& pattern : options_.keep) {
    DOPPIO_ENFORCE(std::ranges::any_of(names,
                                       [&](const std::string& name) {
                                         return MatchesPattern(name, pattern);
                                       }),
                   ErrorCode::kNotFound, "no weight to keep is named \"{}\"{}",
                   pattern, Suggestion(pattern, names));
  }
  std::vector<Weight*> chosen;
  int64_t total = 0;
  for (Weight& weight : weights_) {
    const DType dtype = weight.type.dtype;
    if ((dtype != DType::kFloat32 && dtype != DType::kFloat16) ||
        weight.type.shape.size() == 0 || weight.has_other_reader ||
        weight.readers.empty() || !Shrinks(weight) ||
        std::ranges::any_of(options_.keep,
                            std::bind_front(MatchesPattern, weight.name)))
      continue;
    chosen.push_back(&weight);
    total += weight.type.bytes();
  }
  // A quantised table is no faster. So the smallest, such as those of
  // positions, stay exact for as long as they are a hundredth of the weights.
  std::multimap<int64_t, Weight*> tables;
  for (Weight* weight : chosen) {
    if (std::ranges::all_of(weight->readers, &Reader::is_table))
      tables.emplace(weight->type.bytes(), weight);
  }
  int64_t spare = total / 100;
  for (const auto& [bytes, table] : tables) {
    if ((spare -= bytes) >= 0) std::erase(chosen, table);
  }
  return chosen;
}

// Exporters store a tied table twice, once for each side of the model.
WeightQuantizer::Form& WeightQuantizer::Store(BlockMatrix matrix,
                                              const Weight& weight,
                                              int64_t length) {
  for (Form& form : forms_) {
    if (form.owner == weight.owner && form.length == length &&
        form.matrix.scales == matrix.scales &&
        form.matrix.numbers == matrix.numbers)
      return form;
  }
  return forms_.emplace_back(
      Form{std::move(matrix), length,
           NewName(fmt::format("{}_q{}", weight.name, options_.bits)),
           NewName(weight.name + "_scales"), weight.owner, false});
}

bool WeightQuantizer::Quantize(Weight& weight) {
  const int threads = options_.net.threads;
  const Context ctx = {.threads = threads > 0 ? threads : AvailableThreads()};
  Tensor elements = weight.read();
  for (auto reader = weight.readers.begin(); reader != weight.readers.end();
       ++reader) {
    const auto alike =
        std::find_if(weight.readers.begin(), reader, [&](const Reader& other) {
          return other.matrix == reader->matrix &&
                 other.transposed == reader->transposed &&
                 other.is_table == reader->is_table;
        });
    if (alike != reader) {
      reader->form = alike->form;
      continue;
    }
    elements.Reshape(reader->matrix);
    std::optional<BlockMatrix> matrix =
        QuantizeRows(ctx, elements, reader->transposed, FormatFor(*reader));
    if (!matrix) return false;
    Form& form = Store(std::move(*matrix), weight, RowLength(*reader));
    form.serves_product |= !reader->is_table;
    reader->form = &form;
  }
  return true;
}

void WeightQuantizer::Run(Quantization& report) {
  for (Weight* weight : Choose()) {
    weight->is_quantized = Quantize(*weight);
    if (!weight->is_quantized) continue;
    for (const Reader& reader : weight->readers)
      ++(reader.is_table ? report.tables : report.products);
  }
  DOPPIO_ENFORCE(!forms_.empty(),
                 "there is nothing to quantize: no matrix of finite float32 or "
                 "float16 weights is read by products and Gathers alone, and "
                 "would shrink");
  double size = 0, error = 0;
  for (const Form& form : forms_) {
    size += form.matrix.size;
    error += form.matrix.error;
  }
  report.bits = options_.bits;
  report.weight_error = error > 0 ? std::sqrt(error / size) : 0;
}

}  // namespace doppio::transform
