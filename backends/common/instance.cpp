#include "common/instance.h"

#include <tuple>

namespace executorch_aoti {
namespace {

struct Registry {
  using Key = std::tuple<const void*, const void*, int>;
  std::mutex mutex;
  std::multimap<Key, std::weak_ptr<Instance>> alive;
};

// Never destroyed: modules may outlive static objects.
Registry& registry() {
  static auto& instance = *new Registry;
  return instance;
}

}  // namespace

std::shared_ptr<Instance> Instance::join(const NamedData& data, Device& device,
                                         const std::string& user) {
  const auto key = std::tuple_cat(data.identity(), std::tuple(device.index()));
  const std::lock_guard lock(registry().mutex);
  auto& alive = registry().alive;
  for (auto each = alive.begin(); each != alive.end();) {
    each = each->second.expired() ? alive.erase(each) : std::next(each);
  }
  std::shared_ptr<Instance> instance;
  for (auto [each, end] = alive.equal_range(key); each != end && !instance; ++each) {
    instance = each->second.lock();
    if (instance && instance->users_.count(user)) instance.reset();
  }
  if (!instance) alive.emplace(key, instance = std::make_shared<Instance>());
  instance->users_.insert(user);
  device.share_queue(instance->queue_);
  return instance;
}

void Instance::leave(const std::string& user) {
  const std::lock_guard lock(registry().mutex);
  users_.erase(user);
}

}  // namespace executorch_aoti
