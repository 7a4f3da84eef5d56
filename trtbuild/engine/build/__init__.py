"""Settings in, a plan out."""
