// The current device, and streams as torch names them.
#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <map>

#include "order.h"

namespace sim {

constexpr auto kSim = c10::DeviceType::PrivateUse1;
constexpr int kMostDevices = 127;

inline int device_count = 8;
inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local std::array<c10::StreamId, kMostDevices> current_streams{};

inline c10::Device resolve(c10::Device device) {
  c10::DeviceIndex index = device.has_index() ? device.index() : current_device;
  TORCH_CHECK(index < device_count, "invalid device ordinal sim:", int(index), ": there are ",
              device_count, " simulated devices, one for each rank");
  return {kSim, index};
}

inline c10::Stream stream_at(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, device, id);
}

inline c10::Stream current_stream(c10::Device device) {
  c10::DeviceIndex index = device.has_index() ? device.index() : current_device;
  return stream_at({kSim, index}, current_streams[index]);
}

// The role names a stream in reports. It counts only the first time.
inline Lane lane_of(c10::Stream stream, const char* role = nullptr) {
  static auto& known = *new std::map<std::pair<int, c10::StreamId>, Lane>;
  Locked locked;
  auto& lanes = timeline().lanes;
  auto [place, is_new] = known.try_emplace({stream.device_index(), stream.id()}, lanes.size());
  if (is_new) {
    std::string name = "stream " + std::to_string(stream.id());
    role = stream.id() ? role : "the default stream";
    name += role ? std::string(" (") + role + ")" : "";
    name += " of sim:" + std::to_string(stream.device_index());
    lanes.push_back({name, stream.device_index(), {}, {}});
  }
  return place->second;
}

inline c10::Stream new_stream(c10::Device device, const char* role = nullptr) {
  static c10::StreamId last = 0;
  Locked locked;
  c10::Stream stream = stream_at(resolve(device), ++last);
  lane_of(stream, role);
  return stream;
}

// The point that the stream has reached, as an event holds it.
inline Clock mark(c10::Stream stream) {
  Locked locked;
  return timeline().clock(lane_of(stream));
}

inline void wait(c10::Stream stream, const Clock& clock) {
  Locked locked;
  timeline().clock(lane_of(stream)).join(clock);
}

inline void host_waits_for(const Clock& clock) {
  Locked locked;
  timeline().host_waits_for(clock);
}

// For a query that says "done": the host then knows as much, without having waited.
inline bool host_learns(const Clock& clock) {
  Locked locked;
  timeline().host.join(clock);
  return true;
}

}  // namespace sim
