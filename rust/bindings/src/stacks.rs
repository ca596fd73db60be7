//! Reads the Python stacks of other processes, with py-spy.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, Pid, PythonSpy};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// A thread's id, and the file, function and line of each of its frames, outermost first.
type Thread = (u64, Vec<(String, String, i32)>);

#[pyclass(module = "netbench._core")]
pub struct StackReader(PythonSpy);

#[pymethods]
impl StackReader {
    /// Finds the interpreter in a process, which takes far longer than reading its stacks.
    #[new]
    fn new(py: Python<'_>, pid: Pid) -> PyResult<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            dump_locals: 0,
            // Names would be read from the program's objects, and short paths from its disks.
            collect_thread_names: false,
            full_filenames: true,
            ..Config::default()
        };
        py.detach(|| guarded(|| PythonSpy::new(pid, &config))).map(Self)
    }

    /// Returns the threads of that process or of a fork of it, oldest first.
    fn read(&mut self, py: Python<'_>, pid: Pid) -> PyResult<Vec<Thread>> {
        self.0.pid = pid;
        self.0.process.pid = pid;
        let traces = py.detach(|| guarded(|| self.0.get_stack_traces()))?;
        let threads = traces.into_iter().rev().map(|trace| {
            let frames = trace.frames.into_iter().rev();
            (
                trace.thread_id,
                frames.map(|frame| (frame.filename, frame.name, frame.line)).collect(),
            )
        });
        Ok(threads.collect())
    }
}

/// Converts py-spy's errors, and its panics on memory that changed while it was read, to `OSError`.
fn guarded<T, E: std::fmt::Display>(read: impl FnOnce() -> Result<T, E>) -> PyResult<T> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(result) => result.map_err(|error| PyOSError::new_err(format!("{error:#}"))),
        Err(_) => Err(PyOSError::new_err("py-spy panicked")),
    }
}
