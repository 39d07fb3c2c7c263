// Random numbers. As on CUDA, a generator is a seed and an offset, apart from the CPU's.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Generator.h>

#include "streams.h"

namespace sim {

struct Random : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};  // the seed and the offset

  explicit Random(c10::DeviceIndex index)
      : GeneratorImpl({kSim, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override {
    state[0] = seed;
    state[1] = 0;
  }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }
  uint64_t current_seed() const override { return state[0]; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state[0];
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state, bytes.data(), sizeof state);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state, sizeof state);
    return bytes.getIntrusivePtr();
  }

  Random* clone_impl() const override {
    auto* copy = new Random(device().index());
    std::memcpy(copy->state, state, sizeof state);
    return copy;
  }

  // The CPU's generator uses only the low half of a seed, so every bit is mixed into that.
  uint64_t next_seed() {
    uint64_t mixed = (state[0] * 0x9e3779b97f4a7c15 + (state[1] += 4)) * 0xbf58476d1ce4e5b9;
    return mixed ^ (mixed >> 32);
  }
};

inline const at::Generator& default_generator(c10::DeviceIndex index) {
  static auto& made = *new std::map<int, at::Generator>;
  Locked locked;
  if (!made.count(index)) {
    made[index] = at::make_generator<Random>(index);
  }
  return made[index];
}

// While it lives, the CPU's default generator gives the next numbers of one of ours.
class Drawing {
 public:
  explicit Drawing(const at::Generator& source) {
    TORCH_CHECK(source.device().type() == kSim,
                "Expected a 'sim' device type for generator but found '", source.device().type(),
                "'");
    cpu_.set_current_seed(source.get<Random>()->next_seed());
  }
  Drawing(const Drawing&) = delete;
  ~Drawing() { cpu_.unsafeGetGeneratorImpl()->set_state(*saved_); }

 private:
  at::Generator cpu_ = at::detail::getDefaultCPUGenerator();
  c10::intrusive_ptr<c10::TensorImpl> saved_ = cpu_.unsafeGetGeneratorImpl()->get_state();
};

}  // namespace sim
