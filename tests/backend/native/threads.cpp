// Eight threads load, call and reset one shared module and modules of their own: threads MODEL.pte
// The program is the tests' "stateful" one, whose second output counts its calls.
#include <thread>

#include "module/module.h"

using namespace executorch_aoti;

static float call(Module& module, int64_t batch) {
  float one = 1;
  const Tensor x = Tensor::borrow(&one, {batch, 16}, {0, 0}, DType::k_float32, Place::kHost);
  return *std::get<Tensor>(module.run("forward", {x, x})[1]).data<float>();
}

int main(int, char** arguments) {
  constexpr int kThreads = 8, kRounds = 5, kCalls = 20;
  Module shared(arguments[1], {}, {});
  std::vector<std::thread> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      for (int round = 0; round < kRounds; ++round) {
        Module own(arguments[1], {}, {});
        for (int i = 1; i <= kCalls; ++i) {
          call(shared, index + i);
          if (call(own, i) != i) std::abort();
        }
        own.reset();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return call(shared, 1) != kThreads * kRounds * kCalls + 1;
}
