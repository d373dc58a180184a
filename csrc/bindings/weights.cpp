// Packing, unpacking, expanding and quantizing weights. Nothing here synchronizes.
#include "bindings/module.h"
#include "device/expand_weight.h"
#include "device/rearrange.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;
using Table = std::optional<View>;

CodeType code_type_named(const Name& name) {
  return parse_name<CodeType>(name, std::to_array<std::string_view>({"int", "e2m1", "e4m3"}));
}

// The types of the scales, zero points and offsets, as catalog/formats.py names them.
using Planes = std::tuple<Name, Name, Name>;
// The sub-group's size, and the bits of its scale and its offset.
using TwoLevel = std::optional<std::tuple<uint8_t, uint8_t, uint8_t>>;

RecordFormat record_format(const Planes& planes, const TwoLevel& two_level) {
  const auto& [scales, zeros, offsets] = planes;
  if (two_level) return std::apply(RecordFormat::two_level, *two_level);
  if (scales == "block") return {.scales = Scalar::kFloat32, .kind = RecordKind::kBlock};
  return {scalar_named(scales), scalar_named(zeros), scalar_named(offsets)};
}

WeightStorage make_storage(int n, int k, int bits, const Name& code_type, int group_size,
                           const Planes& planes, const TwoLevel& two_level,
                           bool small_bfloat16_scales, bool global_scales, bool gathered,
                           bool regrouped) {
  return {{.codes = nullptr,
           .records = nullptr,
           .channel_scales = nullptr,
           .n = n,
           .k = k,
           .bits = bits,
           .group_size = group_size,
           .format = record_format(planes, two_level),
           .small_bfloat16_scales = small_bfloat16_scales,
           .code_type = code_type_named(code_type),
           .global_scales = global_scales},
          gathered,
          regrouped};
}

template <auto Launch>
void convert(const WeightStorage& storage, uintptr_t base, int groups, const View& codes,
             const Table& scales, const Table& zeros, const Table& offsets,
             const Table& super_scales, const Table& super_offsets, const Table& global_scale,
             uintptr_t invalid, uintptr_t stream) {
  const auto& [pointer, shape, strides, dtype, device] = codes;
  const DeviceGuard guard(device);
  Launch({.storage = storage,
          .base = as_pointer<uint8_t>(base),
          .weight = storage.weight(as_pointer<uint8_t>(base)),
          .k = static_cast<int>(shape.at(1)),
          .groups = groups,
          .codes = matrix_of(codes),
          .scales = matrix_of(scales),
          .zeros = matrix_of(zeros),
          .offsets = matrix_of(offsets),
          .super_scales = matrix_of(super_scales),
          .super_offsets = matrix_of(super_offsets),
          .global_scale = matrix_of(global_scale),
          .invalid = as_pointer<int32_t>(invalid)},
         as_stream(stream));
}

void survey(const Table& scales, const Table& zeros, const Table& global_scale, int n, int groups,
            int bits, int default_zero, uintptr_t findings, int device, uintptr_t stream) {
  const DeviceGuard guard(device);
  survey_tables({matrix_of(scales), matrix_of(zeros), matrix_of(global_scale), n, groups, bits,
                 default_zero, as_pointer<TableFindings>(findings)},
                as_stream(stream));
}

void expand(const WeightStorage& storage, uintptr_t base, int first_row, const View& out,
            uintptr_t stream) {
  const auto& [pointer, shape, strides, dtype, device] = out;
  const DeviceGuard guard(device);
  expand_weight({.weight = storage.weight(as_pointer<uint8_t>(base)),
                 .columns = storage.columns(as_pointer<uint8_t>(base)),
                 .first_row = first_row,
                 .rows = static_cast<int>(shape.at(0)),
                 .k = static_cast<int>(shape.at(1)),
                 .out = matrix_of(out)},
                as_stream(stream));
}

WeightEncoding encoding_of(const View& values, int group_size) {
  const auto& [pointer, shape, strides, dtype, device] = values;
  WeightEncoding encoding{};
  encoding.values = matrix_of(values);
  encoding.n = static_cast<int>(shape.at(0));
  encoding.k = static_cast<int>(shape.at(1));
  encoding.group_size = group_size;
  return encoding;
}

void find_ranges(const View& values, int group_size, const View& lows, const View& highs,
                 int device, uintptr_t stream) {
  WeightEncoding encoding = encoding_of(values, group_size);
  encoding.lows = matrix_of(lows);
  encoding.highs = matrix_of(highs);
  const DeviceGuard guard(device);
  find_weight_ranges(encoding, as_stream(stream));
}

void encode(const View& values, int group_size, int bits, const Name& code_type, const View& scales,
            const Table& zeros, const View& codes, int device, uintptr_t stream) {
  WeightEncoding encoding = encoding_of(values, group_size);
  encoding.bits = bits;
  encoding.code_type = code_type_named(code_type);
  encoding.scales = matrix_of(scales);
  encoding.zeros = matrix_of(zeros);
  encoding.codes = matrix_of(codes);
  const DeviceGuard guard(device);
  encode_weight(encoding, as_stream(stream));
}

template <auto Launch>
void define_conversion(py::class_<WeightStorage>& storage, const char* name) {
  storage.def(name, convert<Launch>, "base"_a, "groups"_a, py::kw_only(), "codes"_a,
              "scales"_a = py::none(), "zeros"_a = py::none(), "offsets"_a = py::none(),
              "super_scales"_a = py::none(), "super_offsets"_a = py::none(),
              "global_scale"_a = py::none(), "invalid"_a = 0, "stream"_a, WithoutGil());
}

const Registration registration([](py::module_& module) {
  py::class_<WeightStorage> storage(module, "WeightStorage");
  storage
      .def(py::init(&make_storage), "n"_a, "k"_a, "bits"_a, "code_type"_a, "group_size"_a,
           "planes"_a, "two_level"_a, "small_bfloat16_scales"_a, "global_scales"_a, "gathered"_a,
           "regrouped"_a)
      .def_property_readonly("nbytes", &WeightStorage::bytes)
      .def_property_readonly("columns_at", &WeightStorage::columns_at)
      .def_property_readonly("source_groups_at", &WeightStorage::source_groups_at)
      .def_property_readonly("record_bytes",
                             [](const WeightStorage& self) { return self.shape.format.bytes(); });
  define_conversion<pack_weight>(storage, "pack");
  define_conversion<unpack_weight>(storage, "unpack");
  storage.def("expand", expand, WithoutGil());

  module.def("survey_tables", survey, WithoutGil());
  module.def("find_weight_ranges", find_ranges, WithoutGil());
  module.def("encode_weight", encode, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
