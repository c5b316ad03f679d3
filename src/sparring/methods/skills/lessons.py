"""Teaches a model to write skills, during the warm start."""

from sparring.methods.skills.files import BUILT_IN_LESSONS, read_lessons
from sparring.methods.skills.prompts import taught
from sparring.methods.skills.settings import LessonSettings
from sparring.objectives.sft import sft_terms
from sparring.seeds import derive_seed, shuffled
from sparring.segments import LossTerm
from sparring.training.advisor import query_of
from sparring.training.method import Method
from sparring.training.schedule import tool_order_at

_FORM_ONLY = 0.1  # prose keeps a high loss, and at full weight its gradient drowns the calls'


class Lessons(Method):
    """Adds a few worked examples of writing a skill to each step of SFT."""

    options: LessonSettings

    def check(self) -> None:
        self._lessons = read_lessons(self.options.lessons or BUILT_IN_LESSONS)
        is_built_in = self._lessons == read_lessons(BUILT_IN_LESSONS)  # a run reads its own copy
        self._weight = self.options.lesson_weight or (_FORM_ONLY if is_built_in else 1.0)

    def sft_losses(self, step: int) -> list[LossTerm]:
        config, lessons = self.setup.config, self._lessons
        size = min(self.options.lessons_per_step, len(lessons))
        order = shuffled(lessons, derive_seed(config.seed, "lessons"))
        usual = query_of(self.setup.splits["tasks"][0], tool_order_at(config, "sft", step))
        segments = []
        for n in range((step - 1) * size, step * size):
            # A writer that never met tips in its prompt would copy them.
            lesson, *others = (order[(n + 7 * k) % len(order)] for k in range(1 + n % 3))
            tips = [other.tip for other in others if other is not lesson]
            segments += taught(self.setup.template, lesson, usual, tips)
        return sft_terms(segments, self._weight)
