//! Tells the host what kind of failure an error is.

use std::io;

use hearth_protocol::inside::{Fault, FaultCode};
use rustix::io::Errno;

pub(crate) fn of(error: anyhow::Error) -> Fault {
    let code = (error.downcast_ref::<Fault>().map(|fault| fault.code))
        .or_else(|| io_kind(&error).map(FaultCode::from))
        .unwrap_or(FaultCode::Failed);
    code.because(format!("{error:#}"))
}

fn io_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    let of_errno = || error.downcast_ref::<Errno>().map(|errno| errno.kind());
    error.downcast_ref::<io::Error>().map(io::Error::kind).or_else(of_errno)
}
