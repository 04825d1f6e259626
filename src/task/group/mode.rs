//! What a group does with errors, and so what its `wait` gives.

use std::{error::Error, fmt};

use crate::{
    Rejection,
    task::{Collect, Collected, FailFast},
};

/// [`FailFast`] or [`Collect`]. It cannot be implemented elsewhere.
pub trait GroupMode<T, E>: sealed::Sealed {
    /// What [`Group::wait`](super::Group::wait) gives.
    type Output;

    #[doc(hidden)]
    fn finish(ending: sealed::Ending<T, E>) -> Self::Output;
}

/// A mode that has a way to say that its group was cut short.
///
/// [`Collect`] always has. [`FailFast`] says it in the tasks' own error type, which must then be
/// `From<Rejection>`, as `BoxError`, `anyhow::Error`, `io::Error` and `tonic::Status` are.
#[diagnostic::on_unimplemented(
    message = "this group cannot report a deadline, a cancellation or a refusal as `{E}`",
    note = "implement `From<Rejection>` for `{E}`, make the tasks' error a `BoxError`, or call `.collecting()` first"
)]
pub trait Interruptible<E>: sealed::Sealed {
    #[doc(hidden)]
    const CONVERT: Option<fn(Rejection) -> E>;
}

pub(super) mod sealed {
    use crate::Rejection;

    pub trait Sealed {}

    impl Sealed for super::FailFast {}
    impl Sealed for super::Collect {}

    #[derive(Debug)]
    pub struct Ending<T, E> {
        pub(crate) values: Vec<Option<T>>,
        pub(crate) errors: Vec<(usize, E)>,
        pub(crate) aborted: Vec<usize>,
        pub(crate) cut_short: Option<Rejection>,
        pub(crate) convert: Option<fn(Rejection) -> E>,
    }
}

#[diagnostic::do_not_recommend]
impl<E: From<Rejection>> Interruptible<E> for FailFast {
    const CONVERT: Option<fn(Rejection) -> E> = Some(E::from);
}

impl<E> Interruptible<E> for Collect {
    const CONVERT: Option<fn(Rejection) -> E> = None;
}

impl<T, E> GroupMode<T, E> for FailFast {
    type Output = Result<Vec<T>, E>;

    fn finish(mut ending: sealed::Ending<T, E>) -> Self::Output {
        if let Some((_, error)) = ending.errors.pop() {
            return Err(error);
        }
        match (ending.cut_short, ending.convert) {
            (None, _) => Ok(crate::layer::fan_out::every_value(ending.values)),
            (Some(rejection), Some(convert)) => Err(convert(rejection)),
            (Some(rejection), None) => panic!(
                "group {:?}: its runtime shut down before its tasks had ended; wait for the group first",
                rejection.name()
            ),
        }
    }
}

impl<T, E> GroupMode<T, E> for Collect {
    type Output = Collected<T, E>;

    fn finish(ending: sealed::Ending<T, E>) -> Self::Output {
        let sealed::Ending { values, mut errors, mut aborted, cut_short, .. } = ending;
        errors.sort_by_key(|(index, _)| *index);
        aborted.sort_unstable();
        let values = values.into_iter().enumerate();
        let values = values.filter_map(|(index, value)| Some((index, value?))).collect();
        Collected { values, errors, aborted, cut_short }
    }
}

impl<T, E> Collected<T, E> {
    /// Every value in order, if everything ran and succeeded.
    ///
    /// # Errors
    /// Otherwise, one error that lists every failure.
    pub fn into_result(self) -> Result<Vec<T>, Failures<E>> {
        let Self { values, errors, cut_short, .. } = self;
        if errors.is_empty() && cut_short.is_none() {
            return Ok(values.into_iter().map(|(_, value)| value).collect());
        }
        Err(Failures { errors, cut_short })
    }
}

/// Everything that went wrong in a batch, as one error. Its message has a line for each failure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failures<E> {
    /// Each error with the index of its task, in that order.
    pub errors: Vec<(usize, E)>,
    /// Why some tasks did not get to finish, if some did not.
    pub cut_short: Option<Rejection>,
}

impl<E: fmt::Display> fmt::Display for Failures<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the batch failed", self.errors.len())?;
        if let Some(rejection) = &self.cut_short {
            write!(f, ", and it was cut short: {rejection}")?;
        }
        self.errors.iter().try_for_each(|(index, error)| write!(f, "\n  {index}: {error}"))
    }
}

// Not `E: Error`, which neither `BoxError` nor `anyhow::Error` is.
impl<E: fmt::Debug + fmt::Display> Error for Failures<E> {}
