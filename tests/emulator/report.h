// What the emulator says about running a few lines as a kernel.
#pragma once

#include <gtest/gtest.h>

#include "arch/launch.h"

namespace mixgemm::test {

template <class Body>
__global__ void call(Body body) {
  body();
}

inline constexpr arch::Launch kTwoWarps{.threads = 64, .shared_bytes = 64};

// The error's text, or "nothing".
template <class Body>
std::string report(Body body, const arch::Launch& launch) {
  try {
    arch::launch<call<Body>>(launch, body);
    return "nothing";
  } catch (const CudaError& error) {
    return error.what();
  }
}

#define EXPECT_REPORT_IN(launch, words, ...) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, report([&] { __VA_ARGS__; }, launch))

#define EXPECT_REPORT(words, ...) EXPECT_REPORT_IN(kTwoWarps, words, __VA_ARGS__)

}  // namespace mixgemm::test
