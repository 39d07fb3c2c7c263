// Device memory and pinned memory. Both are the host's, with a history of accesses.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "streams.h"

namespace sim {

// Work that really goes on after its call returns: a collective, in gloo's threads.
struct Transfer {
  virtual ~Transfer() = default;
  virtual void finish() = 0;
};

struct Allocation {
  std::shared_ptr<void> bytes;  // outlives the allocation while a transfer uses it
  size_t size;
  c10::Device device;
  Lane owner = 0;
  History history;
  std::vector<Lane> recorded;
  std::vector<std::pair<std::shared_ptr<Transfer>, bool>> transfers;  // and whether each writes

  Allocation(size_t n, c10::Device where) : size(n), device(where) {
    void* start = nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, !posix_memalign(&start, 64, n),
                     "the simulated device is out of memory");
    bytes.reset(start, free);
    std::memset(start, 0xff, n);  // NaN, so that reading what was never written shows
  }

  void record(c10::Stream stream) {
    Locked locked;
    Lane lane = lane_of(stream);
    if (!std::count(recorded.begin(), recorded.end(), lane)) {
      recorded.push_back(lane);
    }
  }

  // Makes the bytes real before they are used. Call it without the lock: it waits for peers.
  void settle(bool writes) {
    decltype(transfers) due;
    {
      Locked locked;
      auto first = std::stable_partition(transfers.begin(), transfers.end(),
                                         [&](const auto& each) { return !writes && !each.second; });
      due.assign(first, transfers.end());
      transfers.erase(first, transfers.end());
    }
    for (auto& each : due) {
      each.first->finish();
    }
  }
};

struct Usage {
  int64_t bytes, peak_bytes, blocks, peak_blocks;

  void add(int64_t size, int64_t count) {
    peak_bytes = std::max(peak_bytes, bytes += size);
    peak_blocks = std::max(peak_blocks, blocks += count);
  }
};

inline std::array<Usage, kMostDevices> usage{};

struct DeviceMemory : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    c10::Device device(kSim, current_device);
    if (!size) {
      return {nullptr, device};
    }
    auto* made = new Allocation(size, device);
    Locked locked;
    made->owner = lane_of(current_stream(device));
    made->history.inherit(made->owner, size);
    usage[device.index()].add(size, 1);
    return {made->bytes.get(), made, &release, device};
  }

  static void release(void* context) {
    std::unique_ptr<Allocation> gone(static_cast<Allocation*>(context));
    Locked locked;
    bool is_current = gone->owner == lane_of(current_stream(gone->device));
    gone->history.release(gone->owner, is_current, gone->recorded);
    usage[gone->device.index()].add(-int64_t(gone->size), -1);
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    std::memcpy(to, from, size);
  }
};

// Freeing pinned memory is never a race: CUDA's allocator waits for the copies that use it.
struct PinnedMemory : c10::Allocator {
  static auto& live() {
    static auto& ranges = *new std::map<const char*, size_t>;
    return ranges;
  }

  c10::DataPtr allocate(size_t size) override {
    auto* made = new Allocation(std::max<size_t>(size, 1), c10::kCPU);
    Locked locked;
    live()[static_cast<char*>(made->bytes.get())] = made->size;
    return {made->bytes.get(), made, &release, c10::kCPU};
  }

  static void release(void* context) {
    std::unique_ptr<Allocation> gone(static_cast<Allocation*>(context));
    Locked locked;
    live().erase(static_cast<char*>(gone->bytes.get()));
  }

  static bool holds(const void* data) {
    Locked locked;
    auto after = live().upper_bound(static_cast<const char*>(data));
    return after != live().begin() && data < std::prev(after)->first + std::prev(after)->second;
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    std::memcpy(to, from, size);
  }
};

inline DeviceMemory device_memory;
inline PinnedMemory pinned_memory;

// Null for ordinary host memory.
inline Allocation* allocation_of(const c10::DataPtr& data) {
  auto deleter = data.get_deleter();
  bool is_ours = deleter == &DeviceMemory::release || deleter == &PinnedMemory::release;
  return is_ours ? static_cast<Allocation*>(data.get_context()) : nullptr;
}

}  // namespace sim
