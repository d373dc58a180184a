#include "gemm/trial.h"

#include <cmath>
#include <cstdlib>
#include <numbers>
#include <sstream>

#include "arch/launch.h"
#include "device/gemm.h"
#include "gemm/operands.h"

namespace mixgemm::test {
namespace {

// Beyond this many multiply-adds, the reference is worked out for a sample of the elements.
constexpr double kMaxReferenceWork = 1e7;

// A float64 result, and how far from it a right kernel may land.
struct Bounded {
  double value, error;
};

// Rounding each weight to the input's type adds independent errors, and 4 times the roundoff is
// over 6 standard deviations of their sum. The integer path has only float32's few roundings.
Bounded dot(const Trial& trial, const double* x, const double* weights, const double* steps) {
  double sum = 0, squares = 0;
  for (int i = 0; i < trial.k; ++i) {
    const double reach = x[i] * (std::abs(weights[i]) + steps[i]);
    sum += x[i] * weights[i];
    squares += reach * reach;
  }
  const bool integer = trial.form.quantization != Quantization::kNone;
  return {sum, 4 * (integer ? 0x1p-19 : unit_roundoff(trial.form.input)) * std::sqrt(squares)};
}

Bounded activate(Bounded input, ActivationFunction activation) {
  const double x = input.value, error = 1.13 * input.error + 2e-6 * std::abs(x);  // steepest slope
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  switch (activation) {
    case ActivationFunction::kSilu:
      return {x / (1 + std::exp(-x)), error};
    case ActivationFunction::kGelu:
      return {x * (1 + std::erf(x / std::numbers::sqrt2)) / 2, error};
    case ActivationFunction::kGeluTanh:
      return {x * (1 + std::tanh(inner)) / 2, error};
    default:
      return input;
  }
}

Bounded operator+(Bounded a, double b) {
  return {a.value + b, a.error + 0x1p-22 * (std::abs(a.value) + std::abs(b))};
}

Bounded operator*(Bounded a, Bounded b) {
  return {a.value * b.value, a.error * std::abs(b.value) + (std::abs(a.value) + a.error) * b.error};
}

// Draws the values of an array of the epilogue, which are zero if it has no type.
std::vector<double> fill(TestMatrix& matrix, Scalar type, int rows, int columns,
                         std::mt19937& random) {
  std::vector<double> values(rows * columns);
  if (type == Scalar::kNone) return values;
  std::uniform_real_distribution draw(-1.0, 1.0);
  for (int i = 0; i < rows * columns; ++i)
    values[i] = matrix.set(i / columns, i % columns, draw(random));
  return values;
}

void launch(const Trial& trial, const Problem& problem) {
  arch::architecture_limit = trial.sm80_features ? 80 : 0;
  const Gemm gemm(trial.kernel->kernel, trial.kernel->spec, trial.tile,
                  on_hopper() && !trial.sm80_features);
  const DeviceArray<uint8_t> workspace(gemm.workspace_bytes(problem));
  gemm.launch(problem, workspace.data(), nullptr);
  arch::architecture_limit = 0;
  arch::synchronize(nullptr);
}

template <class Reference>
std::string compare(const Trial& trial, TestMatrix& out, Reference reference) {
  const int columns = trial.out_columns(), elements = trial.m * columns;
  const int stride = static_cast<int>(1.0 * trial.m * trial.n * trial.k / kMaxReferenceWork) | 1;
  const double least_step = trial.out_type == Scalar::kFloat16 ? 0x1p-24 : 0x1p-126;
  std::ostringstream report;
  int wrong = 0;
  double squared_error = 0, squared_norm = 0;
  for (int i = 0; i < elements; ++i) {
    const int row = i / columns, column = i % columns;
    const double result = out.get(row, column);
    if ((row + column) % stride && std::isfinite(result)) continue;
    const auto [value, error] = reference(row, column);
    const double farthest = value + std::copysign(error, value);
    if (std::isinf(result) && result == rounded(farthest, trial.out_type)) continue;
    const double allowed =
        error + unit_roundoff(trial.out_type) * (std::abs(value) + error) + least_step;
    squared_error += (result - value) * (result - value);
    squared_norm += value * value;
    if (!(std::abs(result - value) <= allowed) && ++wrong <= 4)
      report << "out[" << row << ", " << column << "] is " << result << ", not " << value << " +- "
             << allowed << "\n";
  }
  if (wrong) report << wrong << " of " << elements / stride << " elements are wrong\n";

  // The contract's bound holds for plain products, given enough elements to average over.
  const bool plain = trial.activation == ActivationFunction::kNone && !trial.gated;
  const double error = std::sqrt(squared_error / squared_norm);
  if (!wrong && plain && trial.out_type == trial.form.input && elements >= 1000 &&
      error > (trial.form.input == Scalar::kFloat16 ? 5e-4 : 3e-3))
    report << "the relative error in norm is " << error << "\n";
  if (!out.surroundings_are_intact()) report << "bytes around the output were overwritten\n";
  return report.str();
}

const char* name_of(Scalar type) {
  constexpr const char* kNames[] = {"none", "uint8", "int8", "int32", "fp16", "bf16", "fp32"};
  return kNames[static_cast<int>(type)];
}

std::ostream& operator<<(std::ostream& text, const Shape& shape) {
  return text << shape.m << "x" << shape.n << "x" << shape.k;
}

}  // namespace

Problem outline(const Trial& trial) {
  Problem problem{};
  problem.m = trial.m;
  problem.x.k = trial.form.input == Scalar::kInt8 ? trial.padded_k() : trial.k;
  problem.x.type = trial.form.input;
  problem.x.quantization = trial.form.quantization;
  problem.weight.n = trial.n;
  problem.weight.k = trial.padded_k();
  problem.weight.bits = trial.form.bits;
  problem.weight.group_size = trial.form.group_size;
  problem.weight.format = trial.form.format;
  problem.weight.small_bfloat16_scales = trial.form.small_bfloat16_scales;
  problem.epilogue.out_type = trial.out_type;
  problem.epilogue.bias_type = trial.bias_type;
  problem.epilogue.residual_type = trial.residual_type;
  problem.epilogue.activation = trial.activation;
  problem.epilogue.gated = trial.gated;
  return problem;
}

bool on_hopper() {
  return arch::device_properties(arch::current_device()).arch == 90 &&
         !std::getenv("CUDA_FORCE_PTX_JIT");
}

std::string describe(const Tile& tile) {
  constexpr const char* kFamilies[] = {"decode", "mma", "wgmma", "dp4a"};
  std::ostringstream text;
  text << kFamilies[static_cast<int>(tile.family)] << "_" << tile.threadblock << "_" << tile.warp
       << "_s" << tile.stages;
  return text.str();
}

std::string describe(const Trial& t) {
  constexpr const char* kQuantizations[] = {"", " by rows", " by blocks"};
  const RecordFormat& format = t.form.format;
  std::ostringstream text;
  text << t.kernel->name << " as " << describe(t.tile) << " split " << t.tile.split_k << ", MxNxK "
       << Shape{t.m, t.n, t.k} << ", " << name_of(t.form.input)
       << kQuantizations[static_cast<int>(t.form.quantization)] << " x w" << t.form.bits << " g"
       << t.form.group_size << " (scales " << name_of(format.scales) << ", zeros "
       << name_of(format.zeros) << ", offsets " << name_of(format.offsets) << "), out "
       << name_of(t.out_type) << ", bias " << name_of(t.bias_type) << ", residual "
       << name_of(t.residual_type) << ", activation " << static_cast<int>(t.activation)
       << (t.gated ? ", gated" : "") << (t.row_scales ? ", row scales" : "")
       << (t.in_place ? ", in place" : "") << (t.loose ? ", loose" : "")
       << (t.sm80_features ? ", sm_80 features" : "");
  return text.str();
}

std::string run(const Trial& trial, std::mt19937& random) {
  const int m = trial.m, k = trial.k, columns = trial.out_columns();
  const TestWeight weight(trial, random);
  const TestActivations activations(trial, random);
  TestMatrix out(trial.out_type, m, columns, trial.loose);
  TestMatrix bias(trial.bias_type, 1, trial.n, trial.loose);
  TestMatrix apart(trial.residual_type, m, columns, trial.loose, 5);
  TestMatrix& residual = trial.in_place ? out : apart;
  const std::vector<double> biases = fill(bias, trial.bias_type, 1, trial.n, random);
  const std::vector<double> residuals = fill(residual, trial.residual_type, m, columns, random);

  Problem problem = outline(trial);
  problem.x = activations.x;
  problem.weight = weight.packed;
  Epilogue& epilogue = problem.epilogue;
  epilogue.out = out.upload();
  epilogue.out_stride = out.stride();
  epilogue.row_scales = activations.row_scales;
  if (trial.bias_type != Scalar::kNone) epilogue.bias = bias.upload();
  if (trial.residual_type != Scalar::kNone) {
    epilogue.residual = trial.in_place ? epilogue.out : residual.upload();
    epilogue.residual_stride = residual.stride();
  }
  launch(trial, problem);
  out.download();

  const auto biased = [&](int row, int channel) {
    return dot(trial, &activations.values[row * k], &weight.values[channel * k],
               &weight.steps[channel * k]) +
           biases[channel];
  };
  return compare(trial, out, [&](int row, int column) {
    Bounded result = activate(biased(row, column), trial.activation);
    if (trial.gated) result = result * biased(row, columns + column);
    return result + residuals[row * columns + column];
  });
}

}  // namespace mixgemm::test
