"""What every score shares: coercion, covariance forms, broadcasting, threads and results."""
