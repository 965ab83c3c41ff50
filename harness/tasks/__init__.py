"""What a model predicts: preprocessing, decoding and scoring."""
