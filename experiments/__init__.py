"""Reproductions of the papers, and benchmarks. They use only public gasjax names."""
