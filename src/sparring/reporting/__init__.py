"""The HTML report, made from run folders alone."""
