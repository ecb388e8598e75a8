"""Benchmarks and exact budget checks. Run each as `python -m bench.NAME`."""
