"""From scores to a result: comparison and audit."""
