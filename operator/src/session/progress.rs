//! How far a session has come towards Ready.

use crate::problem::Problem;

#[derive(Default)]
pub struct Progress {
    pub listed: bool,
    pub endpoints_wanted: bool,
    pub endpoints_listed: bool,
    /// The cloud's latest verdict on the credentials.
    pub cloud: Option<Result<(), Problem>>,
    pub lease: Option<Result<(), Problem>>,
    /// Whether the image is at work, if one runs. Our own controllers do not wait for it.
    pub image: Option<Result<(), Problem>>,
}

impl Progress {
    pub fn is_able(&self) -> bool {
        self.listed && self.cloud == Some(Ok(()))
    }

    pub fn readiness(&self) -> Option<Result<(), Problem>> {
        self.own_readiness()?.map_or_else(|problem| Some(Err(problem)), |()| self.image.clone())
    }

    pub fn own_readiness(&self) -> Option<Result<(), Problem>> {
        self.cloud.clone().filter(|_| self.listed)?.map_or_else(|problem| Some(Err(problem)), |()| self.lease.clone())
    }
}
