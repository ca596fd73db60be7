"""MPI ranks have to be started by mpirun, so each worker stands in for one and passes calls on."""
