"""Learning from judgments and clicks, and finding the labels that look wrong."""
