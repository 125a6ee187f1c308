#include "capi/handles.h"

using namespace executorch_aoti;
using namespace executorch_aoti::capi;

struct executorch_aoti_session {
  std::shared_ptr<engine::Session> current() {
    const std::lock_guard lock(mutex);
    return answer;
  }

  std::shared_ptr<engine::Engine> engine;
  std::mutex mutex;
  engine::Request conversation;
  std::shared_ptr<engine::Session> answer;
};

namespace {

std::shared_ptr<engine::Engine> engine_of(executorch_aoti_model& model) {
  const std::lock_guard lock(model.mutex);
  if (!model.engine) {
    model.engine =
        std::make_shared<engine::Engine>(model.module, model.max_length, model.max_sessions);
  }
  return model.engine;
}

engine::Request request_for(const executorch_aoti_sampling& given) {
  engine::Request request;
  engine::Sampling& sampling = request.sampling;
  sampling.temperature = given.temperature;
  sampling.top_k = given.top_k;
  sampling.top_p = unless_zero(given.top_p).value_or(1);
  sampling.min_p = given.min_p;
  sampling.repetition_penalty = unless_zero(given.repetition_penalty);
  sampling.presence_penalty = given.presence_penalty;
  sampling.frequency_penalty = given.frequency_penalty;
  sampling.seed = unless_zero(given.seed);
  if (given.wants_logprobs) sampling.logprobs = 0;
  request.max_tokens = unless_zero(given.max_tokens);
  return request;
}

}  // namespace

executorch_aoti_status executorch_aoti_session_open(executorch_aoti_model* model,
                                                    const executorch_aoti_sampling* sampling,
                                                    executorch_aoti_session** session) {
  return guarded([&] {
    required(session, "session") = nullptr;
    auto made = std::make_unique<executorch_aoti_session>();
    made->engine = engine_of(required(model, "model"));
    const engine::Settings& settings = made->engine->settings();
    made->conversation.sampling = settings.sampling;
    if (sampling) made->conversation = request_for(whole(*sampling));
    made->conversation.sampling.check(settings.vocabulary);
    *session = made.release();
  });
}

executorch_aoti_status executorch_aoti_session_feed(executorch_aoti_session* session,
                                                    const int64_t* tokens, size_t count) {
  return guarded([&] {
    const std::lock_guard lock(required(session, "session").mutex);
    AOTI_CHECK(tokens || !count, InvalidArgument, "tokens is null");
    engine::Request longer = session->conversation;
    longer.prompt.insert(longer.prompt.end(), tokens, tokens + count);
    std::shared_ptr<engine::Session> answer = session->engine->start(longer);
    if (session->answer) session->answer->cancel();
    session->answer = std::move(answer);
    session->conversation = std::move(longer);
  });
}

executorch_aoti_status executorch_aoti_session_take(executorch_aoti_session* session,
                                                    int64_t* token, float* logprob) {
  bool has_token = false;
  const executorch_aoti_status status = guarded([&] {
    required(token, "token");
    const auto answer = required(session, "session").current();
    AOTI_CHECK(answer, InvalidArgument, "the session has no tokens. Feed it first");
    AOTI_CHECK(!logprob || session->conversation.sampling.logprobs, InvalidArgument,
               "the session has no log-probabilities. Open it with wants_logprobs");
    std::optional<Drawn> drawn;
    do {
      drawn = answer->take(std::chrono::seconds(1));
    } while (!drawn && answer->finish() == engine::Finish::kNotYet);
    if (!drawn) drawn = answer->take({});  // It may have failed just now.
    const std::lock_guard lock(session->mutex);
    if (!(has_token = drawn && answer == session->answer)) return;
    session->conversation.prompt.push_back(*token = drawn->chosen.token);
    if (logprob) *logprob = drawn->chosen.logprob;
  });
  return status == EXECUTORCH_AOTI_OK && !has_token ? EXECUTORCH_AOTI_ENDED : status;
}

executorch_aoti_finish executorch_aoti_session_finish(executorch_aoti_session* session) {
  const auto answer = session ? session->current() : nullptr;
  return answer ? static_cast<executorch_aoti_finish>(answer->finish())
                : EXECUTORCH_AOTI_NOT_FINISHED;
}

void executorch_aoti_session_cancel(executorch_aoti_session* session) {
  if (const auto answer = session ? session->current() : nullptr) answer->cancel();
}

void executorch_aoti_session_free(executorch_aoti_session* session) { delete session; }
