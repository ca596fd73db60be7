//! Python bindings for the MPI, NCCL and CUDA transports, and for listing GPUs.

use netbench_core::transport::nccl::{self, Nccl};
use netbench_core::transport::{cuda, mpi};
use pyo3::prelude::*;

use crate::session::{Session, Setup, single_stream};
use crate::to_py_err;

#[pyfunction]
pub fn open_mpi(
    py: Python,
    setup: Setup,
    handles: &Bound<PyAny>,
    gpu: Option<i32>,
) -> PyResult<Session> {
    let handles = pythonize::depythonize(handles)?;
    let Setup { rank_info, dtype, capacity, variant, .. } = setup;
    // SAFETY: this module is private, and the only code that calls this function takes the handles
    // from mpi4py, for the ranks and the dtype in `setup`. MPI stays initialised while the rank
    // measures.
    let attach =
        || unsafe { mpi::attach(&handles, rank_info, dtype, gpu, capacity, variant.in_place) };
    Session::open(py, &setup, || Ok(vec![attach()?]))
}

#[pyfunction]
pub fn open_nccl(
    py: Python,
    setup: Setup,
    library: &str,
    id: [u8; 128],
    gpu: i32,
) -> PyResult<Session> {
    Session::open(py, &setup, || {
        Nccl::connect(library, setup.rank_info, id, gpu, setup.capacity, setup.variant)
            .map(single_stream)
    })
}

#[pyfunction]
pub fn nccl_version(library: &str) -> PyResult<i32> {
    nccl::version(library).map_err(to_py_err)
}

#[pyfunction]
pub fn nccl_unique_id(library: &str) -> PyResult<[u8; 128]> {
    nccl::unique_id(library).map_err(to_py_err)
}

#[pyfunction]
pub fn survey_gpus() -> PyResult<(i32, Vec<cuda::Description>)> {
    cuda::list_gpus().map_err(to_py_err)
}

#[pyfunction]
pub fn can_access_peer(first: i32, second: i32) -> PyResult<bool> {
    cuda::can_access_peer(first, second).map_err(to_py_err)
}

#[pyfunction]
pub fn open_gpu_copy(py: Python, setup: Setup, ends: &Bound<PyAny>) -> PyResult<Session> {
    let (ends, timeout) = (pythonize::depythonize(ends)?, setup.wait_policy().stall);
    Session::open(py, &setup, || {
        cuda::Copier::open(ends, setup.capacity, timeout).map(single_stream)
    })
}
