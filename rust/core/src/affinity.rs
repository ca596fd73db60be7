//! Keeps a thread on one processor. Which one is the planner's choice.

use crate::Result;

#[cfg(target_os = "linux")]
pub fn pin(cpu: Option<usize>) -> Result<()> {
    use crate::error::IoContext;
    use rustix::thread::{CpuSet, sched_setaffinity};

    let Some(cpu) = cpu.filter(|&cpu| cpu < CpuSet::MAX_CPU) else {
        return Ok(());
    };
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).context("pin a thread")
}

#[cfg(not(target_os = "linux"))]
pub fn pin(_cpu: Option<usize>) -> Result<()> {
    Ok(())
}
