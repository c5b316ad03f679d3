"""A tiny, made-up encyclopedia, and questions about it in the published layouts."""

import json

PARAGRAPHS = {
    "Tin Harbour": ["Tin Harbour is a film directed by Ola Brandt.", " It won nothing."],
    "Ola Brandt": ["Ola Brandt was a director.", " She kept bees.", " She was born in Tromsø."],
    "Glass Road (film)": ["Glass Road is a film directed by Ivo Lund."],
    "Ivo Lund": ["Ivo Lund was born in Malmö."],
    "Eels": ["Eels are long fish."],
}
WHERE = "Where was the director of Tin Harbour born?"


def hotpot(question=WHERE, answer="Tromsø", facts=("Ola Brandt", "Tin Harbour"), **more):
    return {
        "_id": question[-20:],
        "type": "bridge",
        "question": question,
        "answer": answer,
        "supporting_facts": [[title, 0] for title in facts],
        "context": [list(pair) for pair in PARAGRAPHS.items()],
    } | more


QUESTIONS = [
    hotpot(),
    hotpot(
        "Where was the director of Glass Road born?", "Malmö", ["Glass Road (film)", "Ivo Lund"]
    ),
    hotpot("Are Eels and Ivo Lund fish?", "no", ["Eels", "Ivo Lund"], type="comparison"),
]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def search_project(folder, model, **tables):
    """Settings that train on the questions in a second."""
    tasks = str(write(folder / "questions.jsonl", QUESTIONS))
    return {
        "model": str(model),
        "env": {"kind": "search", "tasks": tasks, "eval_tasks": tasks, "search": {"hits": 1}},
        "reward": {"kind": "evidence"},
        "chat": {"format": "compact"},
        "rollout": {"max_reply_tokens": 40},
        "train": {"steps": 1, "tasks_per_step": 2, "group_size": 3, "learning_rate": 1e-3},
        "engine": {"device": "cpu", "precision": "fp32"},
    } | tables


def searching(*queries):
    return [f"[search(query={json.dumps(query)})]" for query in queries]
