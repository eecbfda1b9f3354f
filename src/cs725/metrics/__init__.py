"""Measures of how good predictions are."""

from cs725.metrics._chunks import (
    ChunkScores,
    chunk_f1_score,
    chunk_precision_score,
    chunk_recall_score,
    chunk_scores,
)
from cs725.metrics._sequences import sequence_accuracy_score, token_accuracy_score

__all__ = [
    "ChunkScores",
    "chunk_f1_score",
    "chunk_precision_score",
    "chunk_recall_score",
    "chunk_scores",
    "sequence_accuracy_score",
    "token_accuracy_score",
]
