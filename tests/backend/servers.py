"""A `buildkit serve` on a free port of loopback."""

import contextlib
import dataclasses
import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import openai

ROOT = Path(__file__).parents[2]


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    url: str
    key: str

    def __post_init__(self):
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0)
        self.headers = {"Authorization": f"Bearer {self.key}"}

    def post(self, path, body):
        return httpx.post(self.url + path, json=body, headers=self.headers, timeout=60)

    def metrics(self):
        text = httpx.get(f"{self.url}/metrics", headers=self.headers, timeout=60).text
        return {name: float(value) for name, value in re.findall(r"(?m)^(\w+) (\S+)$", text)}

    @contextlib.contextmanager
    def half_sent(self, body):
        """Holds a request open. What it yields sends the rest, and gives the reply."""
        data = json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)
        headers = self.headers | {"Content-Length": str(len(data))}
        connection.request("POST", "/v1/completions", data[:1], headers)

        def finish():
            connection.send(data[1:])
            return json.load(connection.getresponse())

        with contextlib.closing(connection):
            yield finish


@contextlib.contextmanager
def serving(folder, *options, key="unused"):
    command = [sys.executable, "-m", "buildkit", "serve", folder, "--port", "0", *options]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, re.search(r"(http://\S+)/v1", process.stdout.readline())[1], key)
        finally:
            process.terminate()
