// The simulated accelerator, as one unit so that torch's headers are read once.
// Loading it registers the device. Python calls the functions below through ctypes.
#include "device.h"

C10_REGISTER_GUARD_IMPL(PrivateUse1, sim::Guard);

static const bool registered = [] {
  c10::SetAllocator(sim::kSim, &sim::device_memory);
  at::RegisterPrivateUse1HooksInterface(new sim::Hooks);
  return true;
}();

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT int* sim_device_count() { return &sim::device_count; }

EXPORT uint64_t* sim_host_waits() { return &sim::timeline().host_waits; }

EXPORT sim::Usage* sim_usage(int device) { return &sim::usage[device]; }

EXPORT uint64_t* sim_random_state(int device) {
  return sim::default_generator(device).get<sim::Random>()->state;
}

// The races found since the last call, one to a line.
EXPORT const char* sim_take_races() {
  static std::string text;
  sim::Locked locked;
  text.clear();
  for (const std::string& race : std::exchange(sim::timeline().races, {})) {
    text += race + "\n";
  }
  return text.c_str();
}
