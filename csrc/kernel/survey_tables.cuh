// Reduces a weight's tables to a few flags, so that the tables need not visit the host.
#pragma once

#include "core/layout.h"
#include "core/table_survey.h"
#include "kernel/elements.cuh"

namespace mixgemm {

// One thread per entry. Threads that race to set a flag all write the same value.
static __global__ void survey_tables_kernel(const __grid_constant__ TableSurvey s) {
  const int64_t row = global_thread() / s.groups, group = global_thread() % s.groups;
  if (row >= s.n) return;
  if (s.scales.present()) {
    const float scale = load_element(s.scales, row, group);
    const float first = load_element(s.scales, row - row % pair_count(s.n) % kStripPairs, group);
    if (fabsf(scale) >= 2) s.findings->large_scale = 1;
    if (arch::as_bits(scale) != arch::as_bits(first)) s.findings->unshared_scale = 1;
  }
  if (s.global_scale.present() && load_element(s.global_scale, row, 0) != 1)
    s.findings->global_scale = 1;
  if (!s.zeros.present()) return;
  const float zero = load_element(s.zeros, row, group);
  if (zero != s.default_zero) s.findings->unusual_zero = 1;
  if (zero >= 1 << s.bits) s.findings->non_code_zero = 1;
  if (!(zero >= 0 && zero <= 255 && zero == rintf(zero))) s.findings->non_byte_zero = 1;
}

}  // namespace mixgemm
