//! What the kernel knows about a connection (`TCP_INFO`).

use std::net::TcpStream;
use std::sync::Arc;

use serde::Serialize;

/// Totals since the connection was made, and its present state. An old kernel leaves some out.
#[derive(Clone, Debug, Serialize)]
pub struct TcpInfo {
    pub mss: Option<u32>,
    pub segments_sent: Option<u32>,
    pub segments_retransmitted: Option<u32>,
    pub min_rtt_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub receive_window_limited_seconds: Option<f64>,
    pub send_buffer_limited_seconds: Option<f64>,
}

/// Reads a connection's statistics while another thread uses it.
pub struct TcpProbe(pub(super) Arc<TcpStream>);

impl TcpProbe {
    pub fn read(&self) -> TcpInfo {
        // Offsets in Linux's `struct tcp_info`, which only ever grows. libc's copy stops short.
        let raw = raw_info(&self.0);
        let count = |at: usize| Some(u32::from_ne_bytes(*raw.get(at..)?.first_chunk()?));
        let seconds =
            |at: usize| Some(u64::from_ne_bytes(*raw.get(at..)?.first_chunk()?) as f64 / 1e6);
        TcpInfo {
            mss: count(16).or_else(|| socket2::SockRef::from(&*self.0).tcp_mss().ok()),
            segments_retransmitted: count(100),
            min_rtt_seconds: count(148).map(|micros| f64::from(micros) / 1e6),
            segments_sent: count(156),
            busy_seconds: seconds(168),
            receive_window_limited_seconds: seconds(176),
            send_buffer_limited_seconds: seconds(184),
        }
    }
}

#[cfg(target_os = "linux")]
fn raw_info(socket: &TcpStream) -> Vec<u8> {
    use std::os::fd::AsRawFd;

    let mut raw = vec![0_u8; 192];
    let mut len = raw.len() as libc::socklen_t;
    let (fd, target) = (socket.as_raw_fd(), raw.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes to `target`, and sets `len` to how many.
    let status =
        unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, target, &mut len) };
    raw.truncate(if status == 0 { len as usize } else { 0 });
    raw
}

#[cfg(not(target_os = "linux"))]
fn raw_info(_socket: &TcpStream) -> Vec<u8> {
    Vec::new()
}
