"""Readers that convert each log format to OpenAI's chat form."""
