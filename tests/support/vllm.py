"""A stand-in for vLLM 0.36's HTTP server, with its routes and fields, around a tiny model."""

import copy
from contextlib import contextmanager

import peft
import torch
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from sparring.engine.loading import load_model
from support.servers import serving


class Completion(BaseModel):
    """vLLM would ignore an unknown field, which is how a misspelt one would go unnoticed."""

    model_config = ConfigDict(extra="forbid")
    model: str | None = None
    prompt: list[int]
    max_tokens: int = 16
    seed: int | None = None
    # Left out, these come from the model's generation_config.json.
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    watermarking: bool | None = None
    ignore_eos: bool = False
    stop_token_ids: list[int] = []
    structured_outputs: dict | None = None
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    return_token_ids: bool = False
    return_weight_versions: bool = False


def error(code, message):
    details = {"message": message, "type": "Error", "param": None, "code": code}
    return JSONResponse({"error": details}, code)


class Vllm:
    """`meddle` sees each request's route first, and may answer in the server's place."""

    def __init__(self, folder, release="0.36.0", processed=True, dev_mode=True, longest=2048):
        self.folder, self.processed = folder, processed
        self.routes, self.bodies, self.meddle = [], [], lambda route: None
        self.restart()
        self.app = app = FastAPI()
        app.middleware("http")(self._watch)
        app.get("/version")(lambda: {"version": release})
        app.get("/health")(lambda: Response())
        app.get("/v1/models")(lambda: {"data": [{"id": "base", "max_model_len": longest}]})
        app.post("/v1/completions")(self._complete)
        app.post("/v1/load_lora_adapter")(self._load_adapter)
        app.post("/v1/unload_lora_adapter")(self._unload_adapter)
        if dev_mode:
            app.post("/collective_rpc")(self._call)
            app.post("/update_weight_version")(self._label)
            app.post("/reset_prefix_cache")(self._reset)

    def restart(self):
        self.base, self.adapters, self.label = load_model(str(self.folder)), {}, "default"
        self.cached = None  # the model that the prefix cache was computed with

    async def _watch(self, request: Request, go_on):
        self.routes.append(request.url.path)
        self.key = request.headers.get("authorization")
        return self.meddle(request.url.path) or await go_on(request)

    async def _complete(self, asked: Completion):
        self.bodies.append(asked)
        if asked.model and asked.model not in self.adapters:
            return error(404, f"The model `{asked.model}` does not exist.")
        self.cached = self.cached or self.base
        model, tokens = self.adapters.get(asked.model, self.cached), list(asked.prompt)
        generator = torch.Generator().manual_seed(asked.seed or 0)
        chosen, likeliest, scale = [], [], (asked.temperature or 1) if self.processed else 1
        for _ in range(asked.max_tokens):
            with torch.no_grad():
                logits_TV = model(torch.tensor([tokens])).logits[0]
            chances = (logits_TV[-1] / (asked.temperature or 1e-6)).softmax(0)
            tokens.append(int(torch.multinomial(chances, 1, generator=generator)))
            logprobs = (logits_TV[-1] / scale).log_softmax(0)
            chosen.append(logprobs[tokens[-1]].item())
            likeliest.append({"some text": logprobs.max().item()})
            if tokens[-1] in asked.stop_token_ids:
                break
        choice = dict.fromkeys(["token_ids", "logprobs", "prompt_logprobs", "weight_versions"])
        if asked.return_token_ids:
            choice["token_ids"] = tokens[len(asked.prompt) :]
        if asked.logprobs is not None:
            choice["logprobs"] = {"token_logprobs": chosen, "top_logprobs": likeliest}
        if asked.prompt_logprobs is not None:
            rows = zip(logits_TV.log_softmax(1), asked.prompt[1:], strict=False)
            choice["prompt_logprobs"] = [None, *({t: {"logprob": r[t].item()}} for r, t in rows)]
        if asked.return_weight_versions:
            choice["weight_versions"] = [{"version": self.label, "start": 0, "end": len(chosen)}]
        return {"choices": [choice]}

    async def _load_adapter(self, lora_name: str = Body(), lora_path: str = Body()):
        if lora_name in self.adapters:
            return error(400, f"The lora adapter '{lora_name}' has already been loaded.")
        self.adapters[lora_name] = peft.PeftModel.from_pretrained(
            copy.deepcopy(self.base), lora_path
        )
        return Response("Success")

    async def _unload_adapter(self, lora_name: str = Body(embed=True)):
        return (
            Response("Success") if self.adapters.pop(lora_name, None) else error(404, "Not here.")
        )

    async def _call(self, request: Request):
        body = await request.json()
        assert body["method"] == "reload_weights"
        self.base = load_model(body["kwargs"]["weights_path"])
        return {"results": [None]}

    async def _label(self, new_version: str = Body(embed=True)):
        self.label = new_version
        return {"success": True, "new_version": new_version}

    async def _reset(self):
        self.cached = None
        return {"success": True}


@contextmanager
def vllm(folder, **options):
    """The stand-in, with its `url`."""
    server = Vllm(folder, **options)
    with serving(server.app) as server.url:
        yield server
