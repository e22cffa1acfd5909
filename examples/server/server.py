"""A long-lived inference server to try `cuhost --paused` and `cuhost ctl` on. docs/guide/servers.md has the recipe.

`GET /generate?tokens=N` runs a prefill, and then replays a CUDA graph once for each token.
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import torch
from torch.cuda import nvtx

WIDTH, LAYERS, PROMPT_TOKENS, MAX_TOKENS = 1024, 4, 512, 4096


class Engine:
    def __init__(self) -> None:
        self.layers = [torch.nn.Linear(WIDTH, WIDTH, device="cuda", dtype=torch.float16) for _ in range(LAYERS)]
        self.prompt = torch.randn(PROMPT_TOKENS, WIDTH, device="cuda", dtype=torch.float16)
        self.state = self.forward(self.prompt[:1])
        self.decode = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.decode):
            self.state.copy_(self.forward(self.state))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            with nvtx.range(f"layer{index}"):
                hidden = torch.tanh(layer(hidden))
        return hidden

    def generate(self, tokens: int) -> int:
        with nvtx.range("prefill"):
            self.state.copy_(self.forward(self.prompt)[-1:])
        for _ in range(tokens):
            with nvtx.range("decode"):
                self.decode.replay()
        return int(self.state.argmax())


def serve(engine: Engine, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            tokens = parse_qs(urlsplit(self.path).query).get("tokens", ["16"])[0]
            if not tokens.isdecimal() or int(tokens) > MAX_TOKENS:
                self.send_error(400, f"tokens must be a number from 0 to {MAX_TOKENS}")
                return
            with nvtx.range("request"):
                answer = {"last_token": engine.generate(int(tokens))}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    with torch.inference_mode():
        serve(Engine(), parser.parse_args().port)
