//! Which items of a stream were done.

use std::fmt;

use crate::Rejection;

/// What became of each item of a stream that has stopped, by its index in the input.
///
/// To resume, run the items for which [`was_yielded`](Self::was_yielded) is false. If an item's effect is
/// all that you need, and not its value, go by [`is_finished`](Self::is_finished) instead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "it says whether work was left undone"]
pub struct Checkpoint {
    /// No item from this index on was started.
    pub taken: usize,
    /// The items that were stopped or never started, the one whose error ended the stream, and any
    /// whose error was not yielded. Each may have done part of its work. In ascending order.
    pub unfinished: Vec<usize>,
    /// The items that succeeded, but whose values were not yielded. In ascending order.
    pub discarded: Vec<usize>,
    /// Why the stream ended before its input did, unless that was an item's error.
    pub cut_short: Option<Rejection>,
}

impl Checkpoint {
    /// Whether the item at `index` finished, and the stream yielded its result.
    pub fn was_yielded(&self, index: usize) -> bool {
        self.is_finished(index) && self.discarded.binary_search(&index).is_err()
    }

    /// Whether the item at `index` ran to its end, even if its value was then discarded.
    pub fn is_finished(&self, index: usize) -> bool {
        index < self.taken && self.unfinished.binary_search(&index).is_err()
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unfinished, discarded) = (self.unfinished.len(), self.discarded.len());
        let finished = self.taken - unfinished;
        write!(f, "{finished} finished ({discarded} of them discarded), {unfinished} unfinished")
    }
}
