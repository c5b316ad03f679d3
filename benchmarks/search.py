"""Builds, loads and queries a BM25 index of 100,000 paragraphs, and holds it to its targets.

The paragraphs are made up, with the lengths and the word frequencies of an encyclopedia.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sparring.envs.search.index import Bm25Index
from sparring.envs.search.words import snippet

MOST_SECONDS = {"build": 60, "load": 2}
LEAST_QUERIES_A_SECOND = 200
QUERIES = 2000
VOCABULARY = 400_000


def texts(count, least, most, seed):
    """Texts whose words follow Zipf's law."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, VOCABULARY + 1)
    lengths = rng.integers(least, most, count)
    ranks = rng.choice(VOCABULARY, lengths.sum(), p=shares / shares.sum())
    parts = np.split(ranks, lengths.cumsum()[:-1])
    return [" ".join(f"w{rank:x}" for rank in part) for part in parts]


async def query(index):
    queries, started = texts(QUERIES, 3, 16, 2), time.perf_counter()
    for text in queries:
        for hit in await index.search(text, 3):
            snippet(hit.title, hit.text, text, 60)
    return QUERIES / (time.perf_counter() - started)


def use(corpus):
    """In a new process, so that loading includes the import of bm25s."""
    started = time.perf_counter()
    index = Bm25Index([corpus])
    load = time.perf_counter() - started
    print(json.dumps({"load": load, "queries_a_second": asyncio.run(query(index))}))


def measure(count):
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.jsonl")
        pairs = zip(texts(count, 2, 5, 0), texts(count, 30, 160, 1), strict=True)
        corpus.write_text("\n".join(json.dumps({"title": a, "text": b}) for a, b in pairs))
        started = time.perf_counter()
        index = Bm25Index([corpus])
        figures = {"paragraphs": count, "build": time.perf_counter() - started}
        try:
            command = [sys.executable, __file__, "--use", str(corpus)]
            return figures | json.loads(subprocess.check_output(command))
        finally:
            shutil.rmtree(index.folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paragraphs", type=int, default=100_000)
    parser.add_argument("--use", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.use:
        return use(options.use)
    print(json.dumps(figures := measure(options.paragraphs)))
    missed = [key for key, most in MOST_SECONDS.items() if figures[key] > most]
    missed += ["queries"] * (figures["queries_a_second"] < LEAST_QUERIES_A_SECOND)
    return f"Too slow: {', '.join(missed)}." if missed else None


if __name__ == "__main__":
    sys.exit(main())
