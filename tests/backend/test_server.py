"""`buildkit serve` through OpenAI's own client, and `buildkit chat`."""

import concurrent.futures
import json
import signal
import subprocess
import sys
import time

import httpx
import jsonschema
import openai
import pytest
from executorch_aoti import Generator, InputError

from tests.backend import pretrained
from tests.backend.servers import ROOT, serving

pytestmark = pytest.mark.filterwarnings("ignore")

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "large": {"type": "boolean"}},
    "required": ["city", "large"],
    "additionalProperties": False,
}
AS_JSON = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}


@pytest.fixture(scope="module")
def server(exported):
    with serving(exported("chat", "cpu").path.parent) as started:
        yield started


def ask(server, messages=HELLO, **options):
    options = {"temperature": 0, "max_tokens": 16} | options
    return server.client.chat.completions.create(model="chat", messages=messages, **options)


def test_a_conversation_has_the_template_and_the_tokens_of_transformers(chat, server):
    tokenizer = pretrained.tokenizer()
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    for following in ("And {{ then }}?", "Grüße"):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        expected = pretrained.generated(chat.model, prompt, 16)
        whole = ask(server, messages)
        *pieces, last = ask(server, messages, stream=True, stream_options={"include_usage": True})
        text = tokenizer.decode(expected, skip_special_tokens=True)
        assert whole.choices[0].message.content == text
        assert "".join(each.choices[0].delta.content or "" for each in pieces) == text
        assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (
            len(prompt),
            len(expected),
        )
        messages += [{"role": "assistant", "content": text}, {"role": "user", "content": following}]


def test_replies_fit_the_types_that_openai_publishes(server):
    types = openai.types
    body = {
        "model": "chat",
        "messages": HELLO,
        "max_tokens": 4,
        "logprobs": True,
        "top_logprobs": 2,
    }
    types.chat.ChatCompletion.model_validate(server.post("/v1/chat/completions", body).json())
    events = server.post("/v1/chat/completions", body | {"stream": True}).text.split("data: ")
    assert events[-1].strip() == "[DONE]"
    for event in events[1:-1]:
        types.chat.ChatCompletionChunk.model_validate_json(event)
    body = {"model": "chat", "prompt": "Hello", "max_tokens": 4, "n": 2, "logprobs": 1}
    assert (
        len(types.Completion.model_validate(server.post("/v1/completions", body).json()).choices)
        == 2
    )
    (model,) = httpx.get(f"{server.url}/v1/models").json()["data"]
    assert types.Model.model_validate(model).id == "chat"


@pytest.mark.parametrize("seed", range(3))
def test_even_a_random_model_keeps_to_a_schema(server, seed):
    reply = ask(server, response_format=AS_JSON, max_tokens=200, temperature=1, seed=seed)
    jsonschema.validate(json.loads(reply.choices[0].message.content), SCHEMA)


def test_a_stop_string_ends_the_answer_before_it(server):
    text = ask(server, max_tokens=40).choices[0].message.content
    stop = next(each for each in text[3:] if each.isascii() and each.isalnum())
    (choice,) = ask(server, max_tokens=40, stop=[stop]).choices
    assert (choice.message.content, choice.finish_reason) == (text.partition(stop)[0], "stop")


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"messages": []}, "messages"),
        ({"temperature": "hot"}, "temperature"),
        ({"audio": {"voice": "alloy", "format": "wav"}}, "audio"),
        ({"messages": [{"role": "user", "content": "word " * 9999}]}, "cache holds"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            "image_url",
        ),
    ],
)
def test_what_cannot_be_honoured_is_a_400(server, fields, word):
    reply = server.post("/v1/chat/completions", {"model": "chat", "messages": HELLO} | fields)
    assert reply.status_code == 400 and word in reply.json()["error"]["message"]


def test_a_large_body_and_a_foreign_page_are_refused(server):
    assert server.post("/v1/completions", {"prompt": "x" * 5 * 2**20}).status_code == 413
    for header in ({"Host": "example.test"}, {"Origin": "https://example.test"}):
        assert httpx.get(f"{server.url}/v1/models", headers=header).status_code == 403


def test_many_clients_never_mix_and_those_that_leave_free_their_sessions(server):
    def text_for(number):
        messages = [{"role": "user", "content": f"Client {number}"}]
        with ask(server, messages, stream=True, max_tokens=250) as abandoned:
            next(abandoned)
        return ask(server, messages).choices[0].message.content

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        together = list(pool.map(text_for, range(16)))
    assert together == list(map(text_for, range(16))) and len(set(together)) > 1
    deadline = time.monotonic() + 30
    while server.metrics()["buildkit_open_requests"] + server.metrics()["buildkit_active_sessions"]:
        assert time.monotonic() < deadline


def test_a_key_a_full_queue_and_a_graceful_end(chat):
    options = ["--api-key", "secret", "--max-sessions", "1", "--max-queue", "0"]
    with serving(chat.path.parent, *options, key="secret") as own:
        assert httpx.get(f"{own.url}/v1/models").status_code == 401
        assert httpx.get(f"{own.url}/health").status_code == 200
        with own.half_sent({"model": "chat", "prompt": "Hello", "max_tokens": 9}) as finish:
            while not own.metrics()["buildkit_open_requests"]:
                time.sleep(0.01)
            with pytest.raises(openai.RateLimitError):
                ask(own)
            own.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            assert finish()["usage"]["completion_tokens"] == 9
        assert own.process.wait(30) == 0


def test_no_other_address_without_a_key(chat):
    command = [sys.executable, "-m", "buildkit", "serve", chat.path.parent, "--host", "0.0.0.0"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "--api-key" in done.stderr


def test_the_chat_command_keeps_the_conversation(chat):
    generator, messages = Generator(chat.path.parent), [{"role": "system", "content": "Hi"}]
    for text in ("one", "two"):
        messages.append({"role": "user", "content": text})
        list(answer := generator.chat(messages, max_tokens=12))
        messages.append(answer.message)
    command = [sys.executable, "-m", "buildkit", "chat", chat.path.parent, "--system", "Hi"]
    done = subprocess.run(
        [*command, "--max-tokens", "12"], cwd=ROOT, input=b"one\ntwo\n", capture_output=True
    )
    assert done.returncode == 0 and messages[-1]["content"].encode() in done.stdout, done.stderr


def test_messages_that_are_none(chat):
    with pytest.raises(InputError, match="messages"):
        Generator(chat.path.parent).chat("Hello")


def test_a_real_model_talks_and_keeps_to_a_schema(smollm):
    with serving(smollm.path.parent) as own:
        messages = [{"role": "user", "content": "My name is Ada. What is the capital of France?"}]
        pieces = [each.choices[0].delta.content or "" for each in ask(own, messages, stream=True)]
        assert "Paris" in "".join(pieces) and len(pieces) > 4
        messages += [{"role": "assistant", "content": "".join(pieces)}]
        messages += [{"role": "user", "content": "Give that city as JSON."}]
        reply = ask(own, messages, response_format=AS_JSON, max_tokens=60)
        assert json.loads(reply.choices[0].message.content)["city"] == "Paris"
        assert reply.usage.prompt_tokens_details.cached_tokens > 30
