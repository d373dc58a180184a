// Reduces a weight's tables to a few flags, so that the tables need not visit the host.
#pragma once

#include "core/table_survey.h"
#include "kernel/elements.cuh"

namespace mixgemm {

// One thread per entry. Threads that race to set a flag all write the same value.
static __global__ void survey_tables_kernel(const __grid_constant__ TableSurvey s) {
  const int64_t row = global_thread() / s.groups, group = global_thread() % s.groups;
  if (row >= s.n) return;
  if (s.scales.present() && fabsf(load_element(s.scales, row, group)) >= 2)
    s.findings->large_scale = 1;
  if (!s.zeros.present()) return;
  const float zero = load_element(s.zeros, row, group);
  if (zero != s.default_zero) s.findings->unusual_zero = 1;
  if (zero >= 1 << s.bits) s.findings->non_code_zero = 1;
  if (!(zero >= 0 && zero <= 255 && zero == rintf(zero))) s.findings->non_byte_zero = 1;
}

}  // namespace mixgemm
