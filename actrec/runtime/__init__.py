"""What a job runs on: devices, precision, process groups, threads, memory and progress."""
