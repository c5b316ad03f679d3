"""A method: imitate each rollout that beats its task's best reward so far."""

import sparring


class Records(sparring.Method):
    class Options(sparring.Settings):
        weight: float = 0.1

    def record_breakers(self, batch):
        for rollouts in batch.rollouts:
            scored = [one for one in rollouts.sampled.episodes if one.reward is not None]
            best = max(scored, key=lambda episode: episode.reward, default=None)
            if best and best.reward > self.state.get(best.task.id, 0):
                yield best

    def losses(self, batch):
        segments = [one for episode in self.record_breakers(batch) for one in episode.segments]
        return sparring.sft_terms(segments, self.options.weight)

    def commit(self, batch):
        broken = list(self.record_breakers(batch))
        self.state |= {episode.task.id: episode.reward for episode in broken}
        return {"records": len(broken)}

    @staticmethod
    def panels(run):
        note = "Tasks whose best reward rose."
        return [sparring.Chart.of_metric("Records", note, run.metrics(), "records")]
