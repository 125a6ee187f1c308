// What a program says of its generation. docs/architecture.md describes the text that holds it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace executorch_aoti::engine {

using Tokens = std::vector<int64_t>;

inline constexpr char kSettingsMethod[] = "get_generation_settings";

struct Sampling {
  float temperature = 0;  // Zero is greedy.
  int32_t top_k = 0;      // Zero is all.
  float top_p = 1;
  float min_p = 0;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;  // By default the model's.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<int64_t, float> logit_bias;
  std::optional<int32_t> logprobs;  // How many alternatives come with each token's.

  void check(int64_t vocabulary) const;
};

struct Settings {
  struct Layer {
    static constexpr int64_t kRecurrent = -1;

    int64_t window;  // Zero for none.
    int64_t bytes;   // Of a page, or of all that a recurrent layer keeps.
  };
  // Added to the last token's score, where the others came just before.
  struct SequenceBias {
    Tokens tokens;
    float amount;
  };

  static Settings parse(const std::string& text);

  int64_t vocabulary = 0;
  int64_t longest_step = 0;
  int64_t most_rows = 1;
  int64_t usual_length = 0;
  int64_t context = 0;
  int64_t first_context = 0;     // A longer sequence rotates all its keys in another way. Or zero.
  int64_t embedding_width = 0;   // Zero if the model takes no images.
  int64_t images_see_ahead = 0;  // 1 if an image's tokens all attend to each other.
  std::vector<Layer> layers;     // None if the cache is in the program's buffers.

  // The generation config's.
  Tokens ends, banned_at_first, forced_first, forced_last;
  std::vector<SequenceBias> biases;
  int64_t no_repeat_ngram_size = 0, min_length = 0, min_new_tokens = 0;
  int64_t max_length = 0, max_new_tokens = 0;
  float repetition_penalty = 1;
  Sampling sampling;
};

}  // namespace executorch_aoti::engine
