#include "host/sampling.h"

#include <utility>

#include "ops/sampling.h"

namespace executorch_aoti {
namespace {

struct OneThread {
  static constexpr int index = 0, size = 1;

  void sync() const {}

  template <class T>
  T add(T* place, T amount) const {
    return std::exchange(*place, *place + amount);
  }
  uint32_t exchange(uint32_t* place, uint32_t value) const { return std::exchange(*place, value); }

  template <class T, class Combine>
  T reduce(T value, Combine) const {
    return value;
  }
};

}  // namespace

void draw_token(const Draw& draw, float* logits, int count) {
  ops::SamplerRoom room;
  ops::Sampler<OneThread>({}, room, draw, logits, count).run();
}

}  // namespace executorch_aoti
