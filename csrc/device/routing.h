// Launches the kernels that run around grouped products. None synchronizes.
#pragma once

#include "arch/runtime.h"
#include "core/routing.h"

namespace mixgemm {

void sort_by_ids(const SortByIds& sort, arch::Stream stream);
void split_by_ends(const SplitByEnds& split, arch::Stream stream);
void scatter_rows(const ScatterRows& scatter, arch::Stream stream);
void permute_columns(const PermuteColumns& permutation, arch::Stream stream);
void sum_choices(const SumChoices& sum, arch::Stream stream);

}  // namespace mixgemm
