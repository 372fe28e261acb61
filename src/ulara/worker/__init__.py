"""The learner, the fuser and the judge, which consume the requests topic."""
