// Embeddings that stand in for some of a prompt's tokens, as an image's do.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

namespace executorch_aoti::engine {

struct Image {
  bool operator==(const Image& other) const {
    return start == other.start && *embeddings == *other.embeddings;
  }

  int64_t start, end;
  std::shared_ptr<const std::vector<float>> embeddings;  // A row for each token.
};

using Images = std::vector<Image>;  // In the order of their tokens.

// The one that holds a token, or else the first after it.
inline Images::const_iterator image_from(const Images& images, int64_t position) {
  return std::find_if(images.begin(), images.end(),
                      [&](const Image& each) { return each.end > position; });
}

// All images have the same tokens, so equal tokens are one text only as far as this.
inline int64_t first_difference(const Images& one, const Images& other) {
  const auto [a, b] = std::mismatch(one.begin(), one.end(), other.begin(), other.end());
  return std::min(a == one.end() ? INT64_MAX : a->start, b == other.end() ? INT64_MAX : b->start);
}

}  // namespace executorch_aoti::engine
