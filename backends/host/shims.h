#pragma once

#include "common/abi.h"

namespace executorch_aoti {

const Abi& host_abi();

}  // namespace executorch_aoti
