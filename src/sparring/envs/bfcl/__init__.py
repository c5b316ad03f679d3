"""The multi-turn tasks of the Berkeley Function Calling Leaderboard, and their simulators."""
