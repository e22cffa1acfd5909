#!/bin/sh
# Open MPI, for tests/test_clusters.py.
need_program mpirun openmpi-bin openmpi
