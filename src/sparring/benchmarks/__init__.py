"""Outside benchmarks: their questions, their scorers and the files of answers."""
