"""Notes, while a turn is played, what its checks will need and the episode would not show."""

from collections.abc import Sequence

from sparring.chat.schemas import merged
from sparring.rewards.grounding import Sources, as_source, leaves_unreported
from sparring.types import Action, Call, Episode, Tool


def as_reference_spells(call: Call, reference: Sequence[Call], tools: Sequence[Tool]) -> Call:
    """The reference's call, if this one differs only in which defaults it writes out."""
    schema = merged(next((tool.parameters for tool in tools if tool.name == call.name), {}))
    defaults = {
        name: merged(field)["default"]
        for name, field in schema["properties"].items()
        if "default" in merged(field) and name not in schema["required"]
    }
    whole = defaults | call.arguments
    alike = (one for one in reference if one.name == call.name)
    return next((one for one in alike if defaults | one.arguments == whole), call)


def note_values(episode: Episode, shown: Sequence[str], reported: Action | None) -> None:
    """Note the latest turn's invented values, and whether it reports the action's result.

    `shown` is what the prompt holds beside the messages. The reference is a source too, since it
    has the right forms of reworded values, and the right sums.
    """
    task, index = episode.task, len(episode.turns) - 1
    turn, played = task.turns[index], episode.turns[index]
    logged = episode.messages[: played.first_message] if task.log else []
    texts = [*shown, *episode.tips, *(message.content for message in logged)]
    texts += [message.content for message in episode.messages if message.role != "assistant"]
    texts += [as_source(one.model_dump(exclude_none=True)) for one in task.turns[: index + 1]]
    texts += [call.key for entry in task.log or [] for call in entry.calls]
    if turn.calls is not None:
        strays = [one.call for one in played.actions if one.call and one.call not in turn.calls]
        sources = Sources(texts if strays else [])
        played.invented_arguments = [v for call in strays for v in sources.lacking_in_call(call)]
    if not played.answer or turn.answer or turn.rubric:  # which say themselves what is right
        return
    made = [action.call for one in episode.turns for action in one.actions if action.call]
    played.invented = Sources([*texts, *(call.key for call in made)]).lacking_in_reply(
        played.answer
    )
    if reported and turn.reply:
        played.unreported = leaves_unreported(played.answer, turn.reply, reported, turn.user)
