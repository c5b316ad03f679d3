"""`sparring init`: a new project, from nothing or from what the user already has."""
