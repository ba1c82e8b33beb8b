"""What it takes to accept other libraries' objects. No numerics live here."""
