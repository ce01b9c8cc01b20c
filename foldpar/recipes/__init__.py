"""What runs on a fold: an estimator's fit and scoring, or the user's function."""
