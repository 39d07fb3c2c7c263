// Collectives: gloo moves the bytes, and they are ordered as NCCL's are.
//
// A synchronous one runs on the current stream. Another runs on its group's own stream, after
// what the current one has been given, and waiting for it orders a stream, not the host.
#pragma once

#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "kernels.h"

namespace sim {

class GlooTransfer : public Transfer {
 public:
  explicit GlooTransfer(c10::intrusive_ptr<c10d::Work> work) : work(std::move(work)) {}

  // Only once: some of gloo's works copy their result out at every wait.
  void finish() override {
    std::lock_guard<std::mutex> lock(mutex_);
    if (!finished.exchange(true)) {
      work->wait();
    }
  }

  const c10::intrusive_ptr<c10d::Work> work;
  std::atomic<bool> finished = false;

 private:
  std::mutex mutex_;
};

inline auto& unfinished_transfers() {
  static auto& transfers = *new std::vector<std::shared_ptr<GlooTransfer>>;
  return transfers;
}

inline void finish_transfers() {
  std::vector<std::shared_ptr<GlooTransfer>> due;
  {
    Locked locked;
    due.swap(unfinished_transfers());
  }
  for (auto& transfer : due) {
    transfer->finish();
  }
}

class Collective : public c10d::Work {
 public:
  Collective(std::shared_ptr<GlooTransfer> transfer, c10::Stream stream,
             std::vector<Tensor> outputs, bool is_barrier)
      : transfer_(std::move(transfer)),
        device_(stream.device()),
        done_(mark(stream)),
        is_barrier_(is_barrier),
        outputs_(std::move(outputs)),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::create(c10::TensorType::get()), std::vector<c10::Device>{device_})) {
    c10::StreamGuard guard(stream);  // The future records its event on the current stream.
    future_->markCompleted(outputs_);
  }

  bool wait(std::chrono::milliseconds) override {
    synchronize();
    return true;
  }

  void synchronize() override {
    transfer_->finish();
    sim::wait(current_stream(device_), done_);
    if (is_barrier_) {
      host_waits_for(mark(current_stream(device_)));
    }
  }

  bool isCompleted() override {
    transfer_->finish();
    return host_learns(done_);
  }

  int sourceRank() const override { return transfer_->work->sourceRank(); }
  std::vector<Tensor> result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  std::shared_ptr<GlooTransfer> transfer_;
  c10::Device device_;
  Clock done_;
  bool is_barrier_;
  std::vector<Tensor> outputs_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

inline c10::Stream stream_of_group(const c10::IValue& group, c10::Device device) {
  static auto& streams = *new std::map<std::pair<const void*, int>, c10::Stream>;
  Locked locked;
  std::pair<const void*, int> key(group.toObjectRef().getSlot(0).toCapsule().get(), device.index());
  if (!streams.count(key)) {
    streams.emplace(key, new_stream(device, "a process group's own"));
  }
  return streams.at(key);
}

// Stands before the group's own kernel, and hands that host tensors.
inline void communicate(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  keys =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  if (!keys.has(c10::DispatchKey::PrivateUse1)) {
    return op.redispatchBoxed(keys, stack);
  }
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size(), first = stack->size() - count;
  const std::vector<c10::IValue> given(stack->begin() + first, stack->end());
  const c10::Device device = common_device(schema, given);
  const auto async_op = schema.argumentIndexWithName("async_op");
  const bool is_async = !async_op || given[*async_op].toBool();
  c10::Stream stream = current_stream(device);
  if (is_async) {
    stream = stream_of_group(given[*schema.argumentIndexWithName("process_group")], device);
    wait(stream, mark(current_stream(device)));
  }

  Launch launch(schema.name(), stream);
  std::vector<std::pair<Allocation*, bool>> used;
  std::vector<Tensor> outputs;
  const bool is_flat =
      schema.name().rfind("c10d::_", 0) == 0 || schema.name().find("_tensor_") != std::string::npos;
  for (size_t index = 0; index < count; ++index) {
    // The first argument is what a collective writes.
    const bool writes = index == 0 && schema.name() != "c10d::send";
    (*stack)[first + index] = map_tensors(given[index], [&](const Tensor& tensor) {
      TORCH_CHECK(is_sim(tensor), "Tensors must be on the device, but ", schema.name(),
                  " got one on ", tensor.device());
      launch.touch(tensor, writes);
      if (Allocation* allocation = allocation_of(tensor)) {
        used.emplace_back(allocation, writes);
      }
      if (index == 0) {
        outputs.push_back(tensor);
      }
      // NCCL takes these as flat buffers of any shape. gloo would split them along dimension 0.
      return is_flat && tensor.is_contiguous() ? on_host(tensor).view(-1) : on_host(tensor);
    });
  }
  op.redispatchBoxed(keys, stack);

  auto transfer = std::make_shared<GlooTransfer>(stack->back().toCustomClass<c10d::Work>());
  if (is_async) {
    Locked locked;
    auto& all = unfinished_transfers();
    all.erase(std::remove_if(all.begin(), all.end(), [](auto& t) { return t->finished.load(); }),
              all.end());
    all.push_back(transfer);
    for (auto [allocation, writes] : used) {
      allocation->record(stream);  // The group keeps its tensors from being reused too early.
      allocation->transfers.emplace_back(transfer, writes);
    }
  } else {
    transfer->finish();
  }
  if (schema.returns().size() > 1) {
    (*stack)[first] = given[0];
  }
  stack->back() = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<Collective>(
      transfer, stream, std::move(outputs), schema.name() == "c10d::barrier"));
}

TORCH_LIBRARY_IMPL(c10d, BackendSelect, m) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    auto op = name.name.rfind("c10d::", 0) == 0 ? dispatcher.findSchema(name) : std::nullopt;
    if (op && !op->schema().returns().empty() &&
        op->schema().argumentIndexWithName("process_group")) {
      m.impl(c10::toString(name).c_str(),
             torch::CppFunction::makeFromBoxedFunction<&communicate>());
    }
  }
}

}  // namespace sim
