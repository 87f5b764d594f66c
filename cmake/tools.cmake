# Fuzzers and the programs that the Python tests drive.
