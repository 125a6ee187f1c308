#pragma once

#include <mutex>
#include <set>

#include "common/weights.h"

namespace executorch_aoti {

// One loaded program on one device: all that its delegate handles share.
class Instance {
 public:
  // `user` names a handle within its program. The same handle loaded twice is a second instance,
  // with state of its own. The device changes over to the instance's queue.
  static std::shared_ptr<Instance> join(const NamedData& data, Device& device,
                                        const std::string& user);
  void leave(const std::string& user);

  std::mutex mutex;  // Held for any use of the weights or the queue.
  Weights weights;

 private:
  std::shared_ptr<Queue> queue_;
  std::set<std::string> users_;
};

}  // namespace executorch_aoti
