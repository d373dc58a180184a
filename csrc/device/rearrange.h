// Launches the kernels that move data into and out of the forms that the products read.
// All run on the current device, and none synchronizes.
#pragma once

#include "arch/runtime.h"
#include "core/preparation.h"
#include "core/storage.h"
#include "core/table_survey.h"

namespace mixgemm {

void survey_tables(const TableSurvey& survey, arch::Stream stream);
void pack_weight(const WeightConversion& conversion, arch::Stream stream);
void unpack_weight(const WeightConversion& conversion, arch::Stream stream);

void find_weight_ranges(const WeightEncoding& encoding, arch::Stream stream);
void encode_weight(const WeightEncoding& encoding, arch::Stream stream);

void prepare_activations(const Preparation& preparation, arch::Stream stream);

void copy_strided(const StridedCopy& copy, arch::Stream stream);

// Whether the current device loaded the library's Hopper code, and is allowed to use it.
bool runs_hopper_code();

}  // namespace mixgemm
