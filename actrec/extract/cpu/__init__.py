"""Making a backbone fast: calibration, and the kernels for x86 CPUs that it chooses among."""
