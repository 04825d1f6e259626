//! The log when `tracing` is compiled out.

use crate::Reason;

#[derive(Debug, Default)]
pub(crate) struct Log(());

impl Log {
    #[inline]
    pub(crate) fn note(&self, _name: &str, _outcome: Result<(), Reason>) {}

    #[inline]
    pub(crate) fn limit_moved(&self, _name: &str, _from: usize, _to: usize) {}
}
