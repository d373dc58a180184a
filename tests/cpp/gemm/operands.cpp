#include "gemm/operands.h"

#include <cmath>

namespace mixgemm::test {
namespace {

double uniform(double low, double high, std::mt19937& random) {
  return std::uniform_real_distribution(low, high)(random);
}

}  // namespace

TestWeight::TestWeight(const Trial& trial, std::mt19937& random)
    : packed(outline(trial).weight),
      values(trial.n * trial.k),
      steps(values.size()),
      codes_(Scalar::kUint8, 1, packed.strips() * packed.strip_code_bytes(), trial.loose, 128),
      records_(Scalar::kUint8, 1, packed.strips() * packed.strip_record_bytes(), trial.loose, 16),
      channel_scales_(Scalar::kFloat32, 1, packed.strips() * kStripChannels, trial.loose, 4) {
  // The padding need only be finite, so it is as random as the rest.
  for (int pair = 0; pair < packed.strips() * kStripPairs; ++pair) {
    for (int half = 0; half < 2; ++half) {
      const bool exists = pair < packed.pairs() && pair + half * packed.pairs() < packed.n;
      add_channel(pair, half, exists ? trial.k : 0, random);
    }
  }
  packed.codes = codes_.upload<uint8_t>();
  packed.records = records_.upload<uint8_t>();
  packed.channel_scales = channel_scales_.upload<float>();
}

// Scales have either sign. A few are zero, and a few channels' are near 1e-6.
void TestWeight::add_channel(int pair, int half, int k, std::mt19937& random) {
  const int levels = 1 << packed.bits, width = packed.group_size ? packed.group_size : packed.k;
  const int first = (pair + half * packed.pairs()) * k;
  const double typical = random() % 16 ? 0.25 / levels : 1e-6;
  double largest = 0;
  Group group{};
  for (int column = 0; column < packed.k; ++column) {
    if (column % width == 0) {
      const double sign = random() % 32 ? (random() % 2 ? 1 : -1) : 0;
      group =
          add_group(pair, half, column / width, sign * typical * uniform(0.5, 1.5, random), random);
      largest = std::max(largest, std::abs(group.scale) * (levels + std::abs(group.zero)) +
                                      std::abs(group.offset));
    }
    const int code = random() % levels;
    store_code(pair, half, column, code);
    if (column >= k) continue;
    values[first + column] = (code - group.zero) * group.scale + group.offset;
    steps[first + column] = std::abs(group.scale);
  }
  channel_scales_.set(0, 2 * pair + half,
                      packed.group_size ? channel_factor(largest) : group.scale);
}

TestWeight::Group TestWeight::add_group(int pair, int half, int group, double scale,
                                        std::mt19937& random) {
  const int levels = 1 << packed.bits;
  if (!packed.group_size) return {rounded(scale, Scalar::kFloat32), levels / 2.0, 0};

  const RecordFormat& format = packed.format;
  const int record = pair / kStripPairs * packed.strip_record_bytes() + group * format.bytes();
  const auto put = [&](int plane, Scalar type, double value, double absent) {
    if (type == Scalar::kNone) return absent;
    store(records_.at(0, record + plane + (pair % kStripPairs * 2 + half) * size_of(type)), value,
          type);
    return type == Scalar::kUint8 ? std::trunc(value) : rounded(value, type);
  };
  Group made;
  made.scale = put(0, format.scales, scale, 1);
  made.zero = put(format.zeros_at(), format.zeros, uniform(0, levels, random),
                  format.default_zero(packed.bits));
  // An offset moves the range of the weights, which still holds zero, as a real one does.
  const double offset = (made.zero - uniform(0, levels, random)) * made.scale;
  made.offset = put(format.offsets_at(), format.offsets, offset, 0);
  return made;
}

void TestWeight::store_code(int pair, int half, int column, int code) {
  const int atom = pair / kStripPairs * packed.strip_code_bytes() +
                   column / kAtomDepth * atom_bytes(packed.bits);
  const int unit = unit_offset(pair % kStripPairs, column % kAtomDepth / kStepDepth);
  uint8_t* byte = codes_.at(0, atom + unit + byte_of_column(column % kStepDepth));
  if (packed.bits == 8)
    byte[half * kAtomPlaneBytes] = code - 128;
  else
    *byte = half ? *byte | code << 4 : code;
}

TestActivations::TestActivations(const Trial& trial, std::mt19937& random)
    : x(outline(trial).x),
      values(trial.m * trial.k),
      data_(x.type, trial.m, x.k, trial.loose, 16 / size_of(x.type)),
      block_scales_(Scalar::kFloat32, 1,
                    trial.padded_k() / kChunkDepth * block_scale_stride(trial.m), trial.loose, 4),
      row_scales_(Scalar::kFloat32, 1, trial.m, trial.loose) {
  const bool as_codes = x.type == Scalar::kInt8;
  const int block = x.quantization == Quantization::kBlock ? kChunkDepth : trial.k;
  const bool scaled_floats = trial.row_scales && x.quantization == Quantization::kNone;
  std::normal_distribution gaussian;
  for (int row = 0; row < trial.m; ++row) {
    const double scale = scaled_floats ? row_scales_.set(0, row, uniform(0.5, 2, random)) : 1;
    if (as_codes) std::fill_n(data_.at(row, 0), x.k, 0);
    for (int column = 0; column < trial.k; ++column) {
      const double value = gaussian(random);
      values[row * trial.k + column] = as_codes ? value : scale * data_.set(row, column, value);
    }
    if (x.quantization == Quantization::kNone) continue;
    for (int first = 0; first < trial.k; first += block)
      quantize(trial, row, first, std::min(block, trial.k - first));
  }
  x.data = data_.upload();
  x.stride = data_.stride();
  if (as_codes && x.quantization == Quantization::kBlock)
    x.block_scales = block_scales_.upload<float>();
  else if (as_codes || scaled_floats)
    row_scales = row_scales_.upload<float>();
}

void TestActivations::quantize(const Trial& trial, int row, int first, int count) {
  double* const span = &values[row * trial.k + first];
  float largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max<float>(largest, std::abs(span[i]));
  const float scale = largest / 127;
  if (x.quantization == Quantization::kRow)
    row_scales_.set(0, row, scale);
  else
    block_scales_.set(0, first / kChunkDepth * block_scale_stride(trial.m) + row, scale);

  for (int i = 0; i < count; ++i) {
    const double code = std::floor(127 * (static_cast<float>(span[i]) / largest) + 0.5f);
    span[i] = code * scale;
    const int step = first + i - i % kStepDepth;
    if (x.type == Scalar::kInt8) data_.set(row, step + byte_of_column(i % kStepDepth), code);
  }
}

}  // namespace mixgemm::test
