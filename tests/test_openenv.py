"""OpenEnv environments, against servers that its own library builds."""

import json

import pytest
from support.playing import play_in, results
from support.runs import metrics
from support.servers import serving

import sparring
from sparring.envs.providers import provider_of
from sparring.launch.registry import read_config
from sparring.types import Fault, Task, Turn

# The library takes seconds to import.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("frameworks")]
TASK = Task(turns=[Turn(user="Go.", expect={"reward": 1.0})], state={"seed": 3})


def counter(sessions):
    from openenv.core import env_server as lib

    class Add(lib.Action):
        """Add to the total."""

        amount: int

    class Seen(lib.Observation):
        missing: int

    class Counter(lib.Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = lib.State()

        def reset(self, seed=None):
            self.missing = seed
            return Seen(missing=seed, metadata={"answer": seed})

        def step(self, action):
            self.missing -= action.amount
            reward = -0.25 if self.missing else 1.0
            return Seen(missing=self.missing, reward=reward, done=self.missing <= 0)

    return lib.create_fastapi_app(Counter, Add, Seen, max_concurrent_envs=sessions)


def doubler():
    from fastmcp import FastMCP
    from openenv.core import env_server as lib

    class Doubler(lib.MCPEnvironment):
        state = lib.State()

        def __init__(self):
            def double(number: int) -> str:
                """Double a number."""
                return str(2 * number)

            super().__init__(tools := FastMCP("doubler"))
            tools.tool(double)

        def reset(self, **_):
            return lib.Observation()

        def _step_impl(self, action, **_):
            raise NotImplementedError

    return lib.create_fastapi_app(Doubler, lib.CallToolAction, lib.CallToolObservation)


@pytest.mark.parametrize("sessions", [1, 3])
def test_the_return_is_the_reward_and_giving_up_earns_nothing(sessions, loop):
    scripts = [
        ["[act(amount=3)]"],
        ["[act(amount='x')]", "[act(amount=1)]", "[act(amount=2)]"],
        ["[act(amount=1)]", "I give up."],
    ]
    with serving(counter(sessions), ws="auto") as url:
        env = {"kind": "openenv", "url": url, "returns": [-1, 1]}
        assert provider_of(read_config({"env": env}, {}).env).open(None).at_once == sessions
        won, slow, given_up = play_in(env, scripts, TASK, loop)
    assert [(one.success, one.reward) for one in (won, slow, given_up)] == [
        (True, 1),
        (False, 0.875),
        (False, 0),
    ]
    assert won.messages[0].content == '{"missing": 3}\n\nGo.'
    assert slow.turns[0].actions[0].result.fault == Fault.BAD_ARGUMENTS
    assert results(slow)[1:] == ['{"missing": 2}', '{"missing": 0}']


def test_an_mcp_environment_offers_its_own_tools(loop):
    with serving(doubler(), ws="auto") as url:
        [episode] = play_in(
            {"kind": "openenv", "url": url}, [["[double(number=4)]", "8"]], TASK, loop
        )
    assert results(episode) == ["8"]


def test_seeds_are_the_tasks_of_a_run(model_folder, tmp_path, own_cache):
    with serving(counter(4), ws="auto") as url:
        config = {"model": str(model_folder), "env": {"kind": "openenv", "url": url}}
        config |= {"rollout": {"max_reply_tokens": 2}, "train": {"steps": 1, "group_size": 2}}
        sparring.train(config, out=tmp_path / "run", progress=False)
        assert sparring.evaluate(tmp_path / "run", progress=False)["tasks"] == 50
    assert metrics(tmp_path / "run")[0]["unscored"] == 0
    first = (tmp_path / "run/tasks/eval_tasks.jsonl").read_text().splitlines()[0]
    assert json.loads(first) == {"seed": 200}
    with pytest.raises(sparring.InputError, match="Check that an OpenEnv server is there"):
        sparring.check(config)
