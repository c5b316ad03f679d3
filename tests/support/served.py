"""`sparring serve`'s routes, with a script in place of the model."""

from contextlib import contextmanager

import openai
import torch

from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.batcher import Batcher
from sparring.engine.drawing import Distributions
from sparring.engine.sampling import LocalSampler
from sparring.engine.settings import EngineSettings
from sparring.openai_api.gate import Gate
from sparring.rollout.settings import RolloutSettings
from sparring.serving.deployment import Deployment
from sparring.serving.routes import make_app
from support.models import tiny_tokenizer
from support.servers import serving


class ScriptedSampler(LocalSampler):
    """Writes what `script` makes of the prompt. Once barred from that, it tries to close."""

    def __init__(self, template, script):
        super().__init__(1)
        self.template, self.script = template, script
        self.closing = torch.zeros(1, 264)
        self.closing[0, [*template.encode('1])}"'), template.end_of_turn]] = torch.arange(1.0, 7)

    def forget(self):
        pass

    def advance(self, replies):
        template = self.template
        for reply in replies:
            text = self.script(template.decode(reply.request.context))
            wanted, logits = (*template.encode(text), template.end_of_turn), self.closing.clone()
            if wanted[: len(reply.logprobs)] == reply.segment().completion:
                logits[0, wanted[len(reply.logprobs)]] = 50
            Distributions.of(logits).draw(0, reply)


@contextmanager
def client_of(script, call_format="compact", key=None, constrain=True):
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format=call_format, constrain=constrain))
    deployment = Deployment(
        "shop", "", template, RolloutSettings(max_context_tokens=2000), EngineSettings(), []
    )
    with (
        Batcher(ScriptedSampler(template, script)) as batcher,
        serving(make_app(deployment, batcher, Gate(key, 10_000, True), lambda _: None)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0) as client,
    ):
        client.batcher = batcher
        yield client
