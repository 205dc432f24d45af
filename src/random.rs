//! Random bytes that nobody can guess.

use crate::error::{Error, ErrorKind, Result};

pub(crate) fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| {
        let message = "the system gives no random numbers";
        Error::caused_by(ErrorKind::Config, message, cause.to_string())
    })?;
    Ok(bytes)
}
