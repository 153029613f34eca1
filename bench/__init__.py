"""Benchmarks of Troupe beside its peers. `bench/run.sh` runs them."""
