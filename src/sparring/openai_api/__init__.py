"""The server's side of OpenAI's APIs, whatever writes the replies."""
