// The integer operations. Inputs are views of two dimensions, and outputs are dense.
#include "device/integer.h"

#include "bindings/module.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;

int64_t rows_of(const View& view) { return std::get<1>(view).at(0); }
int columns_of(const View& view) { return static_cast<int>(std::get<1>(view).at(1)); }
int device_of(const View& view) { return std::get<4>(view); }

void quantize(const View& x, bool in_blocks, bool to_e4m3, uintptr_t codes, uintptr_t scales,
              uintptr_t stream) {
  const DeviceGuard guard(device_of(x));
  quantize_activations({.x = matrix_of(x),
                        .m = static_cast<int>(rows_of(x)),
                        .k = columns_of(x),
                        .padded_k = round_up(columns_of(x), kChunkDepth),
                        .quantization = in_blocks ? Quantization::kBlock : Quantization::kRow,
                        .codes = as_pointer<int8_t>(codes),
                        .scales = as_pointer<float>(scales),
                        .code_type = to_e4m3 ? Scalar::kE4m3 : Scalar::kInt8},
                       as_stream(stream));
}

void gather(const View& from, uintptr_t to, int width, uintptr_t stream, bool from_packed,
            bool to_packed) {
  const DeviceGuard guard(device_of(from));
  gather_codes({.from = matrix_of(from),
                .from_packed = from_packed,
                .to = as_pointer<int8_t>(to),
                .to_packed = to_packed,
                .m = rows_of(from),
                .k = columns_of(from),
                .width = width},
               as_stream(stream));
}

Int8Product product_of(const View& a, const View& b) {
  return {matrix_of(a), matrix_of(b), rows_of(a), static_cast<int>(rows_of(b)), columns_of(a)};
}

void multiply(const View& a, const View& b, uintptr_t sums, uintptr_t stream) {
  const DeviceGuard guard(device_of(a));
  int8_matmul(product_of(a, b), as_pointer<int32_t>(sums), as_stream(stream));
}

// Normalizes `a`, or with `b` their product.
void normalize_rows(const View& a, const std::optional<View>& b, const std::vector<int>& widths,
                    int shift, const std::optional<View>& residual, const std::optional<View>& bias,
                    uintptr_t codes, uintptr_t scales, uintptr_t stream) {
  const Normalization normalization{.codes = as_pointer<int8_t>(codes),
                                    .scales = as_pointer<float>(scales),
                                    .n = b ? static_cast<int>(rows_of(*b)) : columns_of(a),
                                    .segments = static_cast<int>(widths.size()),
                                    .shift = shift,
                                    .residual = matrix_of(residual),
                                    .bias = matrix_of(bias)};
  const DeviceGuard guard(device_of(a));
  if (b)
    normalized_matmul(product_of(a, *b), normalization, widths, as_stream(stream));
  else
    normalize(matrix_of(a), rows_of(a), normalization, widths, as_stream(stream));
}

const Registration registration([](py::module_& module) {
  module.def("quantize_activations", quantize, WithoutGil());
  module.def("gather_codes", gather, "source"_a, "to"_a, "width"_a, "stream"_a,
             "from_packed"_a = false, "to_packed"_a = false, WithoutGil());
  module.def("int8_matmul", multiply, WithoutGil());
  module.def("normalize", normalize_rows, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
