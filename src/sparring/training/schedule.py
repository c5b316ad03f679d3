"""What every stage derives from the number of a step."""

from sparring.config.schema import Config
from sparring.config.stages import DpoSettings, SftSettings, TrainSettings
from sparring.seeds import derive_seed


def learning_rate(settings: SftSettings | TrainSettings | DpoSettings, step: int) -> float:
    """The rate at a step, counted from 1. With `decay` it falls linearly over the second half."""
    remaining = (settings.steps - step + 1) / max(1, settings.steps)
    risen = step / (settings.warmup + 1) if isinstance(settings, SftSettings) else 1.0
    return settings.learning_rate * min(1.0, risen, 2 * remaining if settings.decay else 1.0)


def tool_order_at(config: Config, stage: str, step: int) -> int | None:
    """The seed of a step's tool order. All its episodes have one, to share a prefix."""
    return derive_seed(config.seed, stage, "tools", step) if config.train.shuffle_tools else None


def validated_steps(settings: SftSettings, examples: int) -> list[int]:
    """The ends of the warm start's quarters, but for those within its first pass."""
    ends = {-(-settings.steps * quarter // 4) for quarter in (1, 2, 3, 4)}
    seen = [step for step in sorted(ends) if step * settings.batch_size >= examples]
    return seen if settings.patience else []
