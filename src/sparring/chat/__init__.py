"""Messages to token ids and back: call formats and token-exact conversations."""
