"""A provider: a task for each code in a text file, with credit for coming close."""

from safe import Safe

import sparring


class Safes(sparring.EnvProvider):
    class Options(sparring.Settings):
        highest: int = 9

    defaults = {"rollout.max_replies_per_turn": 4}

    def make(self, task):
        return Safe(task)

    def read_tasks(self, path):
        turn = {"user": f"Open the safe: 1 to {self.options.highest}.", "expect": {"open": True}}
        return {
            f"{path}, line {line}": sparring.Task(turns=[turn], state={"code": int(code)})
            for line, code in enumerate(path.read_text().split(), 1)
        }

    def verdict(self, episode):
        actions = [one for turn in episode.turns for one in turn.actions if not one.result.fault]
        misses = [abs(one.call.arguments["code"] - episode.task.state["code"]) for one in actions]
        return 0 in misses, max([0, *(1 - miss / self.options.highest for miss in misses)])
