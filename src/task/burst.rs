//! Giving back the memory of a burst while a queue is still in use.

use std::collections::VecDeque;

/// Takes the oldest, and halves a buffer of more than `kept_bytes` that is three quarters empty.
#[inline]
pub(super) fn pop_front<T>(queue: &mut VecDeque<T>, kept_bytes: usize) -> Option<T> {
    let oldest = queue.pop_front()?;
    let allocated = queue.capacity();
    if allocated * size_of::<T>() > kept_bytes && queue.len() <= allocated / 4 {
        queue.shrink_to(allocated / 2);
    }
    Some(oldest)
}
