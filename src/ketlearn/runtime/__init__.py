"""What compiled code needs from the machine: vectors, the compiler and its cache, threads and memory."""
