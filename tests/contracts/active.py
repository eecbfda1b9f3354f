NOT_TABULAR = {"ActiveLearner": "It has no fit: it is taught a batch at a time."}
