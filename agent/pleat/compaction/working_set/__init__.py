"""The working set: the code that the model is working on, kept in view when the output that showed it folds."""
