#include "engine/settings.h"

#include <cmath>
#include <sstream>

#include "common/failure.h"
#include "common/step.h"

namespace executorch_aoti::engine {
namespace {

constexpr int64_t kSettingsFormat = 1;
constexpr int64_t kLargestCount = 1 << 30;
constexpr char kDamaged[] = "the program's generation settings are damaged. Export it again: ";

class Line {
 public:
  explicit Line(const std::string& text) : text_(text), words_(text) {
    words_.imbue(std::locale::classic());
  }

  template <class T>
  T read() {
    T value{};
    AOTI_CHECK(words_ >> value, InvalidProgram, kDamaged, text_);
    return value;
  }

  int64_t count(int64_t limit = kLargestCount) {
    const auto value = read<int64_t>();
    AOTI_CHECK(0 <= value && value < limit, InvalidProgram, kDamaged, text_);
    return value;
  }

  Tokens tokens(int64_t vocabulary) {
    Tokens all{count(vocabulary)};
    while (!words_.eof()) all.push_back(count(vocabulary));
    return all;
  }

 private:
  std::string text_;
  std::istringstream words_;
};

template <class Table>
auto* entry_of(const Table& table, const std::string& name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

void Sampling::check(int64_t vocabulary) const {
  const auto require = [](bool holds, const char* name, double value, const char* range) {
    AOTI_CHECK(holds && std::isfinite(value), InvalidArgument, name, " is ", value, ". Make it ",
               range);
  };
  require(temperature >= 0, "temperature", temperature, "0 or more");
  require(top_k >= 0, "top_k", top_k, "0 or more");
  require(0 <= top_p && top_p <= 1, "top_p", top_p, "from 0 to 1");
  require(0 <= min_p && min_p <= 1, "min_p", min_p, "from 0 to 1");
  const float repetition = repetition_penalty.value_or(1);
  require(repetition > 0, "repetition_penalty", repetition, "more than 0");
  require(true, "presence_penalty", presence_penalty, "a finite number");
  require(true, "frequency_penalty", frequency_penalty, "a finite number");
  const int32_t alternatives = logprobs.value_or(0);
  require(0 <= alternatives && alternatives <= std::min<int64_t>(kMostAlternatives, vocabulary),
          "logprobs", alternatives, "from 0 to 20");
  for (const auto& [token, amount] : logit_bias) {
    AOTI_CHECK(0 <= token && token < vocabulary, InvalidArgument, "logit_bias has the token ",
               token, ". Use tokens from 0 to ", vocabulary - 1);
    AOTI_CHECK(amount < INFINITY, InvalidArgument, "logit_bias has ", amount, ". Use a number");
  }
}

Settings Settings::parse(const std::string& text) {
  Settings s;
  const std::map<std::string, int64_t*> counts{
      {"vocabulary", &s.vocabulary},
      {"longest_step", &s.longest_step},
      {"most_rows", &s.most_rows},
      {"usual_length", &s.usual_length},
      {"context", &s.context},
      {"first_context", &s.first_context},
      {"embedding_width", &s.embedding_width},
      {"images_see_ahead", &s.images_see_ahead},
      {"no_repeat_ngram_size", &s.no_repeat_ngram_size},
      {"min_length", &s.min_length},
      {"min_new_tokens", &s.min_new_tokens},
      {"max_length", &s.max_length},
      {"max_new_tokens", &s.max_new_tokens},
  };
  const std::map<std::string, float*> numbers{
      {"repetition_penalty", &s.repetition_penalty},
      {"temperature", &s.sampling.temperature},
      {"top_p", &s.sampling.top_p},
      {"min_p", &s.sampling.min_p},
  };
  const std::map<std::string, Tokens*> lists{
      {"ends", &s.ends},
      {"banned_at_first", &s.banned_at_first},
      {"forced_first", &s.forced_first},
      {"forced_last", &s.forced_last},
  };
  std::istringstream lines(text);
  for (std::string each; std::getline(lines, each);) {
    Line line(each);
    const auto name = line.read<std::string>();
    if (name == "format") {
      AOTI_CHECK(line.count() == kSettingsFormat, DelegateInvalidCompatibility,
                 "the program's generation settings have a newer format. Update executorch_aoti");
    } else if (int64_t* count = entry_of(counts, name)) {
      *count = line.count();
    } else if (float* number = entry_of(numbers, name)) {
      *number = line.read<float>();
    } else if (Tokens* list = entry_of(lists, name)) {
      *list = line.tokens(s.vocabulary);
    } else if (name == "top_k") {
      s.sampling.top_k = static_cast<int32_t>(line.count());
    } else if (name == "layer") {
      s.layers.push_back({line.count(), line.count() * kPageTokens});
    } else if (name == "state") {
      s.layers.push_back({Layer::kRecurrent, line.count()});
    } else {
      AOTI_CHECK(name == "bias" || name == "ban", InvalidProgram, kDamaged, each);
      const float amount = name == "ban" ? -INFINITY : line.read<float>();
      s.biases.push_back({line.tokens(s.vocabulary), amount});
    }
  }
  AOTI_CHECK(s.vocabulary && s.longest_step && s.most_rows && s.usual_length <= s.context,
             InvalidProgram, kDamaged, "a size is missing");
  return s;
}

}  // namespace executorch_aoti::engine
