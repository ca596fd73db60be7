//! The `netbench._core` extension module, which converts arguments and releases the GIL. Its Python
//! signatures are in `_core.pyi`.

mod flow;
mod foreign;
mod libraries;
mod native;
mod rdma;
mod session;
#[cfg(target_os = "linux")]
mod stacks;
mod udp;
#[cfg(target_os = "linux")]
mod watch;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    netbench._core,
    CoreError,
    PyException,
    "An error in the Rust core. Its arguments are the kind, the message, and a detail or None."
);

fn to_py_err(error: netbench_core::Error) -> PyErr {
    CoreError::new_err((error.kind(), error.to_string(), error.detail()))
}

/// Returns the interface name, IP address and prefix length of each local address. Python's
/// standard library has no `getifaddrs`.
#[pyfunction]
fn interface_addresses() -> PyResult<Vec<(String, String, u8)>> {
    let describe = |interface: if_addrs::Interface| {
        let prefix = match &interface.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        let address = interface.ip().to_string();
        (interface.name, address, prefix)
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(describe).collect())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::flow::{Flow, Pumps};
    #[pymodule_export]
    use super::foreign::open_foreign;
    #[pymodule_export]
    use super::libraries::{
        can_access_peer, nccl_unique_id, nccl_version, open_gpu_copy, open_mpi, open_nccl,
        survey_gpus,
    };
    #[pymodule_export]
    use super::native::{TcpConnections, TcpListener, allow_descendants_of, open_cma, open_shm};
    #[pymodule_export]
    use super::rdma::RdmaConnections;
    #[pymodule_export]
    use super::session::Session;
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::stacks::StackReader;
    #[pymodule_export]
    use super::udp::UdpSocket;
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::watch::{Sampler, tcp_sockets};
    #[pymodule_export]
    use super::{CoreError, interface_addresses};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
