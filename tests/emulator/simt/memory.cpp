#include "simt/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <memory>

#include "core/errors.h"

namespace mixgemm::emulator {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kFenceBytes = 1 << 20;  // Wide enough to stop an index that is a whole row out.
constexpr size_t kWidestAccess = 16;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

[[noreturn]] void run_out_of_memory() { throw OutOfMemory("the GPU is out of memory"); }

// Never destroyed, because Python may free arrays after static destructors have run.
auto& allocations = *new std::map<uintptr_t, std::unique_ptr<FencedMemory>>;
size_t bytes_in_use = 0;

}  // namespace

FencedMemory::FencedMemory(size_t bytes)
    : size_(bytes), mapped_bytes_(round_up(bytes, kPageBytes) + 2 * kFenceBytes) {
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) run_out_of_memory();
  mapping_ = static_cast<std::byte*>(mapping);
  std::byte* open = mapping_ + kFenceBytes;
  const size_t open_bytes = round_up(bytes, kPageBytes);
  if (mprotect(open, open_bytes, PROT_READ | PROT_WRITE) != 0) {
    munmap(mapping_, mapped_bytes_);
    run_out_of_memory();
  }
  data_ = open + open_bytes - round_up(bytes, kWidestAccess);
  std::memset(open, kPoison, data_ - open);
  std::memset(data_ + bytes, kPoison, round_up(bytes, kWidestAccess) - bytes);
  ASAN_POISON_MEMORY_REGION(open, data_ - open);
  ASAN_POISON_MEMORY_REGION(data_ + bytes, round_up(bytes, kWidestAccess) - bytes);
}

FencedMemory::~FencedMemory() {
  ASAN_UNPOISON_MEMORY_REGION(mapping_ + kFenceBytes, mapped_bytes_ - 2 * kFenceBytes);
  munmap(mapping_, mapped_bytes_);
}

void FencedMemory::poison() { std::memset(data_, kPoison, size_); }

bool FencedMemory::holds(const void* address, size_t bytes) const {
  const size_t offset = number(address) - number(data_);
  return offset <= size_ && bytes <= size_ - offset;
}

bool FencedMemory::holds_or_fences(const void* address) const {
  return number(address) - number(mapping_) < mapped_bytes_;
}

std::string FencedMemory::describe(const void* address) const {
  const auto offset = static_cast<ptrdiff_t>(number(address) - number(data_));
  return "byte " + std::to_string(offset) + " of " + std::to_string(size_) + " bytes";
}

void* allocate_global(size_t bytes) {
  const std::lock_guard lock(device_mutex);
  if (bytes > kGlobalMemoryBytes - bytes_in_use) run_out_of_memory();
  auto memory = std::make_unique<FencedMemory>(bytes);
  memory->poison();
  bytes_in_use += bytes;
  void* data = memory->data();
  allocations[number(data)] = std::move(memory);
  return data;
}

void free_global(void* address) {
  if (address == nullptr) return;
  const std::lock_guard lock(device_mutex);
  const auto found = allocations.find(number(address));
  if (found == allocations.end()) throw CudaError("emulator: freeing " + describe_global(address));
  bytes_in_use -= found->second->size();
  allocations.erase(found);
}

bool is_global(const void* address, size_t bytes) {
  const auto after = allocations.upper_bound(number(address));
  return after != allocations.begin() && std::prev(after)->second->holds(address, bytes);
}

std::string describe_global(const void* address) {
  for (const auto& [start, memory] : allocations) {
    if (memory->holds_or_fences(address)) return memory->describe(address) + " of global memory";
  }
  return address ? "an address outside every allocation" : "a null pointer";
}

}  // namespace mixgemm::emulator
