"""Training CaseQ, the sequence model. `trainer.fit_sequences` is the way in."""
