"""MPI ranks have to be started by mpirun, so each worker is a proxy that passes calls on."""
