"""What UBM labels mean."""

TISSUES = ("cornea", "iris", "ciliary_body")
"""The names of the labels 1, 2 and 3. `cornea` is the whole corneoscleral wall."""
