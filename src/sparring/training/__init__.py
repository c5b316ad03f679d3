"""The GRPO step, the stages around it, and the hooks through which methods join them."""
