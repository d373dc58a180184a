#pragma once

namespace mixgemm::arch {

template <class Integer>
inline Integer keep(Integer value) {
  return value;
}

}  // namespace mixgemm::arch
