"""A loopback model server. It plays a script over all three protocols, and refuses what real providers refuse."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dialects


@dataclass
class Step:
    """One reply. With no calls it ends the turn."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or as raw text)
    reasoning: str = ""
    finish: str = ""
    quirk: str = ""  # no-index, no-id, same-id, index-zero, no-usage
    faults: list = field(default_factory=list)  # met first, one a try: a name, or (status, body[, headers])
    before: object = None  # called before the reply goes out
    hang: bool = False  # stop before the end, until the server closes
    pause: float = 0  # seconds between chunks


def call(name, /, **arguments):
    return Step(calls=[(name, arguments)])


def verdict(*findings):
    return call("verdict", findings=list(findings))


@dataclass
class Request:
    body: dict
    headers: dict
    messages: list  # in one form for every protocol: role, text, calls, id
    tokens: int
    is_summary: bool
    effort: str | None = None  # in force at its end
    cached: int = 0

    @property
    def cap(self):
        return next(
            self.body[key] for key in ("max_tokens", "max_completion_tokens", "max_output_tokens") if key in self.body
        )

    @property
    def is_of_critic(self):
        return '"verdict"' in json.dumps(self.body.get("tools", []))

    @property
    def is_description(self):
        return not self.body.get("tools") and "recent messages" in json.dumps(self.body)

    @property
    def text(self):
        return "\n".join(dialects.render(message) for message in self.messages)

    @property
    def results(self):
        return [message["text"] for message in self.messages if message["role"] == "tool"]

    @property
    def roles(self):
        return [message["role"] for message in self.messages if message["role"] != "system"]


class Server:
    def __init__(self):
        self.steps, self.routes = [], {}  # routes: a subagent's own script, by a word of its prompt
        self.descriptions = []  # the script for commits' messages and pull requests
        self.critic = []  # the critic's own script; once that is used up, it approves
        self.window, self.dialect, self.truncates, self.usage = 10**9, "", False, True
        self.react = None  # If it is set, it makes each step from the request in `asked`.
        self.paths, self.posted = [], {}  # `posted` has a function of the body for each further path.
        self.refuse = lambda body: None  # It may return a status and a body, as a provider's own rule would.
        self.caches = self.binds_thinking = True
        self.count = lambda text: len(text.encode(errors="replace")) // 4
        self.summary = lambda: Step(f"SUMMARY-{len(self.summaries)}: work went on.")
        self.pages = {"/v1/models": {"data": [{"id": "scripted"}, {"id": "other"}]}}
        self.served, self.invalid, self.overflows, self.attempts = [], [], 0, 0
        self.issued, self.hanging, self.closing = {}, threading.Event(), threading.Event()
        self._last, self._lock = [], threading.Lock()

    @property
    def requests(self):
        return [
            request
            for request in self.served
            if not (request.is_summary or request.is_of_critic or request.is_description)
        ]

    @property
    def of_critic(self):
        return [request for request in self.served if request.is_of_critic]

    @property
    def summaries(self):
        return [request for request in self.served if request.is_summary]

    @property
    def last(self):
        return self.requests[-1]

    def __enter__(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def log_message(self, *_):
                pass

            def do_GET(self):
                page = server.pages.get(self.path) or server.pages.get(self.path.removesuffix("?limit=1000"))
                self.send(200 if page else 404, [json.dumps(page or {})])

            def do_POST(self):
                assert self.headers["Content-Type"] == "application/json"
                server.paths.append(self.path)
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send(*server.answer(self.path, body, {k.lower(): v for k, v in self.headers.items()}))

            def send(self, status, chunks, headers=(), step=None):
                data = [chunk if isinstance(chunk, bytes) else chunk.encode() for chunk in chunks]
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    streams = not chunks or data[0].startswith((b"data:", b"event:"))
                    fixed = {"Content-Type": "text/event-stream" if streams else "application/json"}
                    for name, value in {**fixed, **dict(headers), "Content-Length": sum(map(len, data))}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    for n, chunk in enumerate(data):
                        if step and step.hang and n == len(data) - 3:
                            server.hanging.set()
                            server.closing.wait(30)
                        self.wfile.write(chunk)
                        time.sleep(step.pause) if step and step.pause else None

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.daemon_threads, self._http.handle_error = True, lambda *_: None
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, body, headers):
        path = path.partition("?")[0]
        if path in self.posted:
            return self.posted[path](body, headers)
        if refusal := self.refuse(body):
            return refusal[0], [refusal[1]]
        if not (
            protocol := next(
                (each for end, each in dialects.PROTOCOLS.items() if path.endswith(end[3:]) and "/v1" in path), None
            )
        ):
            return 404, ['{"error": {"message": "Not found"}}']
        with self._lock:
            self.attempts += 1
            self.headers = headers
            try:
                messages = protocol.read(body, self)
                dialects.check_order(messages)
            except (AssertionError, KeyError, ValueError) as error:
                self.invalid.append(repr(error))
                return 400, [json.dumps({"error": {"message": f"invalid request: {error}"}})]
            pieces = [dialects.start_of_prompt(body, self.dialect), *map(dialects.render, messages)]
            sizes = list(map(self.count, pieces))
            if sum(sizes) > self.window:
                self.overflows += 1
                if not self.truncates:
                    text = f"This model's maximum context length is {self.window} tokens."
                    return 400, [json.dumps({"error": {"message": text, "code": "context_length_exceeded"}})]
            request = Request(body, headers, messages, sum(sizes), "Stop and summarise" in messages[-1]["text"])
            request.effort, self.asked = self.effort, request
            script = (
                next((s for word, s in self.routes.items() if word in messages[1]["text"]), self.steps)
                if messages[1:]
                else self.steps
            )
            if request.is_of_critic:
                script = self.critic if self.critic else [verdict()]
            elif request.is_description:
                script = self.descriptions or [Step("Do the work")]
            elif self.react and not request.is_summary:
                script[:] = [self.react()]
            step = self.summary() if request.is_summary else script[0] if script else Step("Done.")
            shared = next(
                (n for n, (a, b) in enumerate(zip(pieces, [*self._last, None], strict=False)) if a != b), len(pieces)
            )
            usage = (min(request.tokens, self.window), sum(sizes[:shared]) * self.caches, len(step.text) // 4 + 5)
            request.cached = usage[1]
            chunks = protocol.write(step, body, self, usage if self.usage and step.quirk != "no-usage" else None)
            if step.faults:
                return _fault(step.faults.pop(0), chunks)
            if request.tokens <= self.window:
                self.served.append(request)
                self._last = pieces
                if script and not request.is_summary:
                    script.pop(0)
        if step.before:
            step.before()
        return 200, chunks, (), step


def _fault(fault, chunks):
    if isinstance(fault, int):
        return fault, ['{"error": {"message": "Try again."}}'], {"Retry-After": 0}
    if isinstance(fault, tuple):
        return fault[0], [fault[1]], *fault[2:]
    ends = {"cut": [], "error": ['data: {"error": {"message": "Overloaded"}}\n\n'], "garbage": ["data: {not json\n\n"]}
    return 200, chunks[:-4] + ends[fault]
