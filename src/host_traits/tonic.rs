//! tonic 0.14.

use std::sync::Arc;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::error::Error;
use crate::middleware::Rejection;

/// Answers as a layer would, so that handlers can use `?`.
impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        let code = Code::from_i32(rejection.kind().grpc_code().into());
        let metadata = MetadataMap::from_headers(rejection.grpc_metadata());
        let mut status = Self::with_metadata(code, rejection.detail(), metadata);
        status.set_source(Arc::new(rejection));
        status
    }
}

/// Answers as its [`Rejection`] would, so that handlers can use `?`.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let rejection = Rejection::from(error.clone());
        let code = Code::from_i32(rejection.kind().grpc_code().into());
        let mut status = Self::new(code, rejection.detail());
        status.set_source(Arc::new(error));
        status
    }
}
