"""Arithmetic that torch lacks, in code that is generated for an x86 CPU with AVX2."""
