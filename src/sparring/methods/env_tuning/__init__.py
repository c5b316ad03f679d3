"""Environment Tuning: the tasks stay fixed, and the environment changes in stages."""
