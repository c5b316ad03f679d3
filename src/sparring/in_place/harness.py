"""A server on loopback, and the pool of workers whose requests it answers."""

import asyncio
import secrets
import time
from typing import Any

import uvicorn
from fastapi import Request

from sparring.envs.settings import EnvSettings
from sparring.in_place.tree import EpisodeTree
from sparring.in_place.workers import AgentHost, AgentWorker
from sparring.openai_api.gate import Gate
from sparring.openai_api.listening import address_of, listen
from sparring.openai_api.protocol import ChatRequest, Refusal
from sparring.openai_api.reply import Reply
from sparring.openai_api.routes import answering_app
from sparring.usercode import Overdue

_HOST, _MOST_BYTES = "127.0.0.1", 8 << 20


class Harness:
    """Runs the user's agent on tasks. It lives on the background loop."""

    def __init__(self, settings: EnvSettings) -> None:
        self._timeout, self._listener = settings.timeout, listen(_HOST, 0)
        self._address = address_of(_HOST, self._listener)
        agent = settings.agent or settings.command or ""
        self._host = AgentHost(agent, settings.directory, self._url("none"))
        self._idle: list[AgentWorker] = []
        self._playing: dict[str, EpisodeTree] = {}  # by base URL
        card = {"id": "policy", "created": int(time.time())}
        gate = Gate(None, _MOST_BYTES, local=True)
        app = answering_app(gate, card, self._answer, lambda _: None, "/{worker}/v1")
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=3600,  # a worker waits through each update
        )
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server.serve([self._listener]))

    async def run(self, task: dict[str, Any], tree: EpisodeTree) -> dict[str, Any]:
        """What the agent `returned` or `raised`. If it hangs or dies, its worker is killed."""
        url = self._url(secrets.token_hex(16))  # so that no other program can join an episode
        worker = self._idle.pop() if self._idle else await self._host.start(url)
        self._playing[worker.url], began = tree, time.monotonic()
        running = asyncio.create_task(worker.run(task))
        try:
            while not running.done():
                if (quiet := min(tree.quiet_seconds, time.monotonic() - began)) >= self._timeout:
                    raise Overdue(f"it was silent for {self._timeout:g} seconds ('env.timeout')")
                await asyncio.wait([running], timeout=self._timeout - quiet)
            outcome = running.result()
        except BaseException:
            running.cancel()
            self._host.kill(worker)
            raise
        finally:
            del self._playing[worker.url]
        self._idle.append(worker)
        return outcome

    async def close(self) -> None:
        self._host.close()
        for worker in self._idle:
            worker.hang_up()
        self._server.should_exit = self._server.force_exit = True
        await self._serving
        self._listener.close()

    def _url(self, worker: str) -> str:
        return f"{self._address}/{worker}/v1"

    async def _answer(self, http: Request, request: ChatRequest) -> Reply:
        if not (tree := self._playing.get(self._url(http.path_params["worker"]))):
            raise Refusal(404, "no episode is in play here. Ask only from the agent's function.")
        return await tree.answer(request)
