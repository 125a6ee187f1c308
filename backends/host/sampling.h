#pragma once

#include "common/step.h"

namespace executorch_aoti {

// Chooses a token from one row of logits, which it changes.
void draw_token(const Draw& draw, float* logits, int count);

}  // namespace executorch_aoti
