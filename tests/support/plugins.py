"""Methods that tests plug into a run, to watch it or to stop it."""

import itertools

import sparring

_numbers = itertools.count()


def plugged(**hooks):
    """The overrides that add a method with these hooks."""
    name = f"Plugged{next(_numbers)}"
    globals()[name] = type(name, (sparring.Method,), hooks)
    return {"methods.test.kind": f"{__name__}:{name}"}


def at_each_step(action):
    """Calls `action` with each step's number, once the built-in methods have planned it."""

    def plan(_, plan):
        action(plan.step)
        return plan

    return plugged(plan=plan)


def stopping(error, *steps):
    """Raises `error` the first time that each of the steps begins."""
    due = set(steps)

    def stop(step):
        if step in due:
            due.remove(step)
            raise error

    return at_each_step(stop)


def keeping(batches):
    """Appends each step's batch to a list."""
    return plugged(commit=lambda _, batch: batches.append(batch) or {})
