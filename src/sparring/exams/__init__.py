"""Outside benchmarks of single replies: API-Bank, ACEBench and BFCL."""
